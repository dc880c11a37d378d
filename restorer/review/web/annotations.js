// The repairs of a page and the shapes drawn on it: their order, selection and outlines.

import {boxesIntersect, getCenter} from "viewport";

const MIN_MARKER_RADIUS = 6;  // CSS pixels; a smaller repair is marked by a circle
// Each style differs in its dash pattern too, not in color alone.
const STYLES = {
  repair: {color: "#ffb02e", dash: []},
  rejected_repair: {color: "#ff6b6b", dash: [4, 4]},
  brush_stroke: {color: "#4fd8ff", dash: []},
  protected_region: {color: "#6dec96", dash: [10, 4]},
};

const getContourKey = ({contours}) => `${contours[0][0]} ${contours[0].length}`;

function computeBox(shape) {
  if (shape.type === "protected_region") return shape;
  const margin = shape.radius ?? 0;
  let [left, top, right, bottom] = [Infinity, Infinity, 0, 0];
  for (const [x, y] of shape.points ?? shape.contours.flat()) {
    [left, top, right, bottom] = [Math.min(left, x), Math.min(top, y), Math.max(right, x), Math.max(bottom, y)];
  }
  return {x: left - margin, y: top - margin, width: right - left + 1 + 2 * margin, height: bottom - top + 1 + 2 * margin};
}

function createPath(shape) {
  const path = new Path2D();
  if (shape.type === "protected_region") path.rect(shape.x, shape.y, shape.width, shape.height);
  for (const points of shape.contours ?? (shape.points ? [shape.points] : [])) {
    path.moveTo(points[0][0] + 0.5, points[0][1] + 0.5);
    for (const [x, y] of points) path.lineTo(x + 0.501, y + 0.5);  // a path of zero length has no caps
    if (shape.contours) path.closePath();
  }
  return path;
}

/** Stroke `path` in a style of STYLES over a dark halo. `unit` is one CSS pixel in page pixels. */
export function strokeOutline(context, path, {color, dash}, unit, width = 1.5) {
  Object.assign(context, {strokeStyle: "#000a", lineWidth: (width + 1.5) * unit, lineJoin: "round", lineCap: "butt"});
  context.setLineDash([]);
  context.stroke(path);
  Object.assign(context, {strokeStyle: color, lineWidth: width * unit});
  context.setLineDash(dash.map(length => length * unit));
  context.stroke(path);
}

export function createCircle({x, y}, radius) {
  const path = new Path2D();
  path.arc(x, y, radius, 0, 2 * Math.PI);
  return path;
}

export function drawShape(context, shape, unit, type = shape.type, path = createPath(shape)) {
  if (type !== "brush_stroke") return strokeOutline(context, path, STYLES[type], unit);
  context.setLineDash([]);
  Object.assign(context, {strokeStyle: `${STYLES[type].color}40`, lineCap: "round", lineJoin: "round"});
  context.lineWidth = Math.max(2 * shape.radius, 4 * unit);
  context.stroke(path);
}

export class Annotations {
  // Each has `type`, `box`, and `repair` from the result's mask, `shape` from the edits, or both.
  items = [];
  repairCount = 0;
  selectedIndex = -1;
  #geometries = new WeakMap();

  get selected() {
    return this.items[this.selectedIndex];
  }

  /** List `repairs` in their order, and then the `shapes` that are not rejections of those. */
  update(repairs, shapes) {
    const rejections = new Map(shapes.filter(shape => shape.contours).map(shape => [getContourKey(shape), shape]));
    const items = repairs.map(repair => ({repair, shape: rejections.get(getContourKey(repair))}));
    const matched = new Set(items.map(item => item.shape));
    for (const shape of shapes) if (!matched.has(shape)) items.push({shape});
    for (const item of items) {
      const outline = item.repair ?? item.shape;
      if (!this.#geometries.has(outline)) this.#geometries.set(outline, {box: computeBox(outline)});
      item.geometry = this.#geometries.get(outline);
      item.box = item.geometry.box;
      item.type = item.shape?.type ?? "repair";
    }
    Object.assign(this, {items, repairCount: repairs.length});
    if (this.selectedIndex >= items.length) this.selectedIndex = -1;
  }

  #getPath(item) {
    return item.geometry.path ??= createPath(item.repair ?? item.shape);
  }

  /** Whether the outline of `item` encloses the pixel [x, y]. */
  containsPixel(item, [x, y]) {
    return new OffscreenCanvas(1, 1).getContext("2d").isPointInPath(this.#getPath(item), x + 0.5, y + 0.5, "evenodd");
  }

  /** The index of the smallest item within `tolerance` page pixels of `point`, or -1. */
  findIndexAt({x, y}, tolerance) {
    const target = {x: x - tolerance, y: y - tolerance, width: 2 * tolerance, height: 2 * tolerance};
    const hits = this.items.filter(item => boxesIntersect(item.box, target));
    return this.items.indexOf(hits.sort((a, b) => a.box.width * a.box.height - b.box.width * b.box.height)[0]);
  }

  draw(context, viewport) {
    const visible = viewport.getVisibleBox(), unit = devicePixelRatio / viewport.scale;
    const markers = {repair: new Path2D(), rejected_repair: new Path2D()};
    for (const item of this.items) {
      if (!boxesIntersect(item.box, visible)) continue;
      const radius = Math.hypot(item.box.width, item.box.height) / 2, center = getCenter(item.box);
      if (radius < MIN_MARKER_RADIUS * unit && item.type in markers) {
        markers[item.type].addPath(createCircle(center, MIN_MARKER_RADIUS * unit));
      } else {
        drawShape(context, item.shape, unit, item.type, this.#getPath(item));
      }
    }
    for (const [type, path] of Object.entries(markers)) strokeOutline(context, path, STYLES[type], unit, 1);
    if (this.selected) {
      const {x, y, width, height} = this.selected.box, margin = 14 * unit, frame = new Path2D();
      frame.roundRect(x - margin, y - margin, width + 2 * margin, height + 2 * margin, 8 * unit);
      strokeOutline(context, frame, {color: "#fff", dash: []}, unit);
    }
  }
}
