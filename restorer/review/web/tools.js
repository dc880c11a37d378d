// Pointer and keyboard input on the canvas: panning, zooming, brushing and protecting.

import {createCircle, drawShape, strokeOutline} from "annotations";
import {clamp, showToast} from "dom";
import {getBoundingBox} from "viewport";

const CLICK_TOLERANCE = 4;  // CSS pixels
const BRUSH_RADII = [1, 2, 3, 4, 6, 8, 12, 16, 24, 32, 48, 64];
const CURSOR_STEPS = {normal: 4, large: 40};  // CSS pixels for one key press

export class Tools {
  name = "pan";  // or "brush" or "protect"
  brushRadius = 6;
  #cursor = null;  // the pixel that the tool is at
  #points = null;  // the pixels of the shape that is being drawn
  #drag = null;
  #viewer;
  #callbacks;

  /** `callbacks.onShape` gets a finished shape, and `callbacks.onClick` a point on the page. */
  constructor(viewer, callbacks) {
    this.#viewer = viewer;
    this.#callbacks = callbacks;
    const {canvas} = viewer;
    canvas.onpointerdown = event => this.#handlePointerDown(event);
    canvas.onpointermove = event => this.#handlePointerMove(event);
    canvas.onpointerup = event => this.#handlePointerUp(event);
    canvas.onpointercancel = () => this.cancelShape();
    canvas.ondblclick = event => {
      if (this.name !== "pan") return;
      if (viewer.viewport.isFitted) viewer.viewport.zoomTo(Math.max(1, 2 * viewer.viewport.scale), viewer.mapEventToPage(event));
      else viewer.viewport.fit();
      viewer.requestDraw();
    };
    canvas.addEventListener("wheel", event => {
      if (!viewer.source) return;
      event.preventDefault();
      const factor = 2 ** clamp(-event.deltaY / (event.ctrlKey ? 100 : 250), -0.5, 0.5);
      viewer.viewport.zoomTo(viewer.viewport.scale * factor, viewer.mapEventToPage(event));
      viewer.requestDraw();
    }, {passive: false});
    this.select("pan");
  }

  get isDrawing() {
    return this.#points !== null;
  }

  select(name) {
    this.#viewer.canvas.dataset.tool = this.name = name;
    for (const button of document.querySelectorAll("button[data-tool]")) button.ariaPressed = button.dataset.tool === name;
    this.cancelShape();
    if (name !== "pan") {
      this.#setCursor(this.#viewer.viewport.center);
      this.#viewer.canvas.focus();
    }
  }

  stepBrushRadius(direction) {
    this.brushRadius = BRUSH_RADII[BRUSH_RADII.indexOf(this.brushRadius) + direction] ?? this.brushRadius;
    showToast(`Brush radius: ${this.brushRadius} px`);
  }

  /** Move the cursor by one step on the screen, and pan to keep it visible. */
  moveCursor(directionX, directionY, isLargeStep) {
    const {viewport} = this.#viewer;
    const step = Math.max(Math.round(CURSOR_STEPS[isLargeStep ? "large" : "normal"] * devicePixelRatio / viewport.scale), 1);
    const delta = viewport.mapDirectionToPage(directionX * step, directionY * step);
    this.#setCursor({x: this.#cursor.x + delta.x, y: this.#cursor.y + delta.y});
    const {x, y} = viewport.getMatrix().transformPoint(this.#cursor), margin = 20 * devicePixelRatio;
    viewport.panBy(x - clamp(x, margin, viewport.width - margin), y - clamp(y, margin, viewport.height - margin));
  }

  /** Start a shape at the cursor, or finish the current one. */
  toggleDrawing() {
    if (!this.isDrawing) {
      this.#points = [this.#cursor];
      return;
    }
    const shape = this.#createShape();
    this.cancelShape();
    if (shape.points || shape.width * shape.height > 1) this.#callbacks.onShape(shape);
  }

  cancelShape() {
    this.#points = this.#drag = null;
    this.#viewer.requestDraw();
  }

  draw(context, viewport) {
    if (this.name === "pan") return;
    const unit = devicePixelRatio / viewport.scale, x = this.#cursor.x + 0.5, y = this.#cursor.y + 0.5;
    if (this.isDrawing) drawShape(context, this.#createShape(), unit);
    const path = this.name === "brush" ? createCircle({x, y}, Math.max(this.brushRadius, 2 * unit))
      : new Path2D(`M${x - 10 * unit} ${y}h${20 * unit}M${x} ${y - 10 * unit}v${20 * unit}`);
    strokeOutline(context, path, {color: "#fff", dash: []}, unit, 1);
  }

  #createShape() {
    if (this.name === "brush") {
      return {type: "brush_stroke", radius: this.brushRadius, points: this.#points.map(({x, y}) => [x, y])};
    }
    const box = getBoundingBox(this.#points[0], this.#points.at(-1));
    return {type: "protected_region", ...box, width: box.width + 1, height: box.height + 1};
  }

  #setCursor({x, y}) {
    const {width, height} = this.#viewer.viewport.bounds;
    this.#cursor = {x: clamp(Math.floor(x), 0, width - 1), y: clamp(Math.floor(y), 0, height - 1)};
    const last = this.#points?.at(-1);
    if (last && (last.x !== this.#cursor.x || last.y !== this.#cursor.y)) this.#points.push(this.#cursor);
    this.#viewer.requestDraw();
  }

  #handlePointerDown(event) {
    if (!this.#viewer.source || event.button === 2) return;
    this.#viewer.canvas.setPointerCapture(event.pointerId);
    if (this.name === "pan" || event.button === 1 || event.shiftKey) {
      this.#drag = {x: event.clientX, y: event.clientY, distance: 0};
    } else {
      this.#points = null;
      this.#setCursor(this.#viewer.mapEventToPage(event));
      this.toggleDrawing();
    }
  }

  #handlePointerMove(event) {
    const drag = this.#drag;
    if (drag) {
      const deltaX = drag.x - event.clientX, deltaY = drag.y - event.clientY;
      this.#drag = {x: event.clientX, y: event.clientY, distance: drag.distance + Math.hypot(deltaX, deltaY)};
      this.#viewer.viewport.panBy(deltaX * devicePixelRatio, deltaY * devicePixelRatio);
      this.#viewer.requestDraw();
    } else if (this.name !== "pan" && (event.buttons || !this.isDrawing)) {
      this.#setCursor(this.#viewer.mapEventToPage(event));
    }
  }

  #handlePointerUp(event) {
    if (this.#drag?.distance < CLICK_TOLERANCE) this.#callbacks.onClick(this.#viewer.mapEventToPage(event));
    else if (!this.#drag && this.isDrawing) this.toggleDrawing();
    this.#drag = null;
  }
}
