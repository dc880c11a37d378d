// A thumbnail of the whole page that marks the visible part, and moves it when clicked.

import {getElement} from "dom";
import {getOrientationMatrix} from "viewport";

export class Minimap {
  #canvas = getElement("minimap");
  #matrix = new DOMMatrix();  // from page coordinates to the canvas
  #viewer;

  constructor(viewer) {
    this.#viewer = viewer;
    this.#canvas.onpointerdown = this.#canvas.onpointermove = event => {
      if (!event.buttons) return;
      const ratio = this.#canvas.width / this.#canvas.clientWidth;
      viewer.viewport.moveTo(this.#matrix.inverse().transformPoint({x: event.offsetX * ratio, y: event.offsetY * ratio}));
      viewer.requestDraw();
    };
  }

  draw() {
    const {source, page, viewport} = this.#viewer, canvas = this.#canvas;
    canvas.hidden = !source || (viewport.scale <= viewport.getFitScale() &&
      source.bounds.width === page.width && source.bounds.height === page.height);
    if (canvas.hidden) return;
    const {width, height} = source.thumbnail, scale = width / page.width;
    [canvas.width, canvas.height] = page.orientation > 4 ? [height, width] : [width, height];
    this.#matrix = new DOMMatrix()
      .translate(canvas.width / 2, canvas.height / 2)
      .multiply(getOrientationMatrix(page.orientation))
      .scale(scale)
      .translate(-page.width / 2, -page.height / 2);
    const context = canvas.getContext("2d"), visible = viewport.getVisibleBox(), {bounds} = source;
    context.setTransform(this.#matrix);
    context.drawImage(source.thumbnail, 0, 0, page.width, page.height);
    const x = Math.max(visible.x, bounds.x), y = Math.max(visible.y, bounds.y);
    const right = Math.min(visible.x + visible.width, bounds.x + bounds.width);
    const bottom = Math.min(visible.y + visible.height, bounds.y + bounds.height);
    for (const [color, lineWidth] of [["#000", 11], ["#fff", 5]]) {
      Object.assign(context, {strokeStyle: color, lineWidth: lineWidth / scale});
      context.strokeRect(x, y, right - x, bottom - y);
    }
  }
}
