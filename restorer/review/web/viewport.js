// The mapping between a page's stored pixel coordinates and the device pixels of one pane.

import {clamp} from "dom";

const ZOOM_STEPS = [1 / 64, 1 / 32, 1 / 16, 1 / 8, 1 / 4, 1 / 2, 1, 2, 4, 8];
const MAX_SCALE = ZOOM_STEPS.at(-1);

/** The matrix that displays stored coordinates as EXIF `orientation` (1 to 8) prescribes. */
export function getOrientationMatrix(orientation) {
  const signX = [2, 3, 6, 7].includes(orientation) ? -1 : 1;
  const signY = [3, 4, 7, 8].includes(orientation) ? -1 : 1;
  return new DOMMatrix(orientation > 4 ? [0, signY, signX, 0, 0, 0] : [signX, 0, 0, signY, 0, 0]);
}

export const getCenter = box => ({x: box.x + box.width / 2, y: box.y + box.height / 2});

export const getBoundingBox = (a, b) =>
  ({x: Math.min(a.x, b.x), y: Math.min(a.y, b.y), width: Math.abs(a.x - b.x), height: Math.abs(a.y - b.y)});

export const boxesIntersect = (a, b) =>
  a.x < b.x + b.width && b.x < a.x + a.width && a.y < b.y + b.height && b.y < a.y + a.height;

export class Viewport {
  bounds = {x: 0, y: 0, width: 1, height: 1};  // the part of the page that has pixels
  orientation = 1;
  width = 1;  // of the pane
  height = 1;
  center = {x: 0, y: 0};
  scale = 1;  // device pixels per page pixel: 1 is 100%
  isFitted = true;

  /** Maps scaled page coordinates to the pane. Its offsets are whole, so that 100% is sharp. */
  getPixelMatrix() {
    return new DOMMatrix()
      .translate(Math.round(this.width / 2), Math.round(this.height / 2))
      .multiply(getOrientationMatrix(this.orientation))
      .translate(-Math.round(this.center.x * this.scale), -Math.round(this.center.y * this.scale));
  }

  getMatrix() {
    return this.getPixelMatrix().scale(this.scale);
  }

  mapToPage(point) {
    const {x, y} = this.getMatrix().inverse().transformPoint(point);
    return {x, y};
  }

  /** Rotate and flip a displacement on the screen into the page's axes, without scaling it. */
  mapDirectionToPage(x, y) {
    return getOrientationMatrix(this.orientation).inverse().transformPoint({x, y});
  }

  getVisibleBox() {
    return getBoundingBox(this.mapToPage({x: 0, y: 0}), this.mapToPage({x: this.width, y: this.height}));
  }

  /** The pane's size in device pixels along the page's x and y axes. */
  #getOrientedSize() {
    return this.orientation > 4 ? [this.height, this.width] : [this.width, this.height];
  }

  getFitScale(box = this.bounds) {
    const [width, height] = this.#getOrientedSize();
    return Math.min(width / box.width, height / box.height);
  }

  /** The overview never enlarges by a fraction, which would distort the grain. */
  #getOverviewScale() {
    const scale = this.getFitScale();
    return scale < 1 ? scale : Math.min(Math.floor(scale), 4);
  }

  fit() {
    this.moveTo(getCenter(this.bounds), this.#getOverviewScale());
    this.isFitted = true;
  }

  moveTo(center, scale = this.scale) {
    this.scale = clamp(scale, Math.min(this.#getOverviewScale(), 1), MAX_SCALE);
    const {x, y, width, height} = this.bounds, [paneWidth, paneHeight] = this.#getOrientedSize();
    const limit = (value, start, size, paneSize) => {
      // Even a corner can be centered, so that no label or minimap covers it.
      return size * this.scale <= paneSize + 1 ? start + size / 2 : clamp(value, start, start + size);
    };
    this.center = {x: limit(center.x, x, width, paneWidth), y: limit(center.y, y, height, paneHeight)};
    this.isFitted = false;
  }

  panBy(deltaX, deltaY) {
    const {x, y} = this.mapDirectionToPage(deltaX / this.scale, deltaY / this.scale);
    this.moveTo({x: this.center.x + x, y: this.center.y + y});
  }

  /** Zoom so that `anchor`, a point on the page, stays at the same position on the screen. */
  zoomTo(scale, anchor = this.center) {
    const ratio = this.scale / clamp(scale, Math.min(this.#getOverviewScale(), 1), MAX_SCALE);
    this.moveTo(
      {x: anchor.x + (this.center.x - anchor.x) * ratio, y: anchor.y + (this.center.y - anchor.y) * ratio}, scale);
  }

  stepZoom(direction) {
    this.zoomTo(direction > 0
      ? ZOOM_STEPS.find(step => step > this.scale * 1.05) ?? MAX_SCALE
      : ZOOM_STEPS.findLast(step => step < this.scale / 1.05) ?? 0);
  }

  /** Center `box` at the largest step, up to 400%, that leaves context around it. */
  focusOn(box) {
    const maxScale = Math.min(this.getFitScale(box) / 1.5, 4);
    this.moveTo(getCenter(box), ZOOM_STEPS.findLast(step => step <= maxScale) ?? 0);
  }

  resize(width, height) {
    Object.assign(this, {width: Math.max(width, 1), height: Math.max(height, 1)});
    if (this.isFitted) this.fit();
    else this.moveTo(this.center);
  }
}
