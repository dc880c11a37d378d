// Draws the tiles of one page on the canvas, in one or two panes.

import {clamp, getElement} from "dom";
import {Minimap} from "minimap";
import {TileCache} from "tile_cache";
import {Viewport, getCenter} from "viewport";

// These two equal TILE_SIZE in pyramid.py and MAX_LIVE_PIXEL_COUNT in live.py.
const TILE_SIZE = 512;
const MAX_LIVE_PIXEL_COUNT = 16_000_000;
const PREVIEW_STEP = 64;

export class Viewer {
  viewport = new Viewport();
  canvas = getElement("canvas");
  source = null;  // from a backend's getImageSource
  page = null;
  onlyLayer = null;  // "before" or "after" if the other file is unavailable
  editsDigest = null;  // of the edits that the saved result lacks, or null without any
  isLive = false;  // whether the last frame was processed with those edits
  isLoading = false;
  error = null;
  drawOverlay = () => {};
  onDraw = () => {};
  #mode = "split";
  #context = this.canvas.getContext("2d");
  #minimap = new Minimap(this);
  #cache;
  #frameRequest = 0;

  constructor(loadImage) {
    this.#cache = new TileCache(loadImage, () => this.requestDraw());
    new ResizeObserver(() => this.requestDraw()).observe(this.canvas);
    getElement("split").oninput = () => this.requestDraw();
  }

  /** "split", "side", "before", "after" or "removed". */
  get mode() {
    return this.onlyLayer ?? this.#mode;
  }

  set mode(mode) {
    getElement("view-mode").value = this.#mode = mode;
    this.#updateSize();
    this.requestDraw();
  }

  show(source, page, keepsViewport = false) {
    Object.assign(this, {source, page});
    this.#cache.clearErrors();
    if (source && !keepsViewport) {
      Object.assign(this.viewport, {bounds: source.bounds, orientation: page.orientation, isFitted: true});
      this.#updateSize();
    }
    this.requestDraw();
  }

  /** The position of a pointer event in the page's stored pixel coordinates. */
  mapEventToPage(event) {
    const box = this.canvas.getBoundingClientRect();
    const x = (event.clientX - box.left) * devicePixelRatio, y = (event.clientY - box.top) * devicePixelRatio;
    const isInSecondPane = this.mode === "side" && x >= this.viewport.width;
    return this.viewport.mapToPage({x: isInSecondPane ? x - this.viewport.width : x, y});
  }

  requestDraw() {
    this.canvas.ariaBusy = true;
    this.#frameRequest ||= requestAnimationFrame(() => {
      this.#frameRequest = 0;
      this.#draw();
      this.canvas.ariaBusy = this.isLoading;
      this.onDraw();
    });
  }

  #updateSize() {
    const box = this.canvas.getBoundingClientRect();
    const width = Math.round(box.width * devicePixelRatio), height = Math.round(box.height * devicePixelRatio);
    if (width !== this.canvas.width || height !== this.canvas.height) Object.assign(this.canvas, {width, height});
    this.viewport.resize(this.mode === "side" ? Math.floor(width / 2) : width, height);
  }

  /** Each pane's layer, its horizontal extent on the canvas, and its viewport's offset there. */
  #getPanes() {
    const {width} = this.canvas;
    if (this.mode !== "split" && this.mode !== "side") return [{layer: this.mode, left: 0, right: width, offset: 0}];
    const isSide = this.mode === "side";
    const divider = isSide ? this.viewport.width : Math.round(width * getElement("split").valueAsNumber / 100);
    return [
      {layer: "before", left: 0, right: divider, offset: 0},
      {layer: "after", left: divider, right: width, offset: isSide ? divider : 0},
    ];
  }

  #getLastLevel() {
    const {width, height} = this.source.bounds;
    return Math.max(Math.ceil(Math.log2(Math.max(width, height) / TILE_SIZE)), 0);
  }

  /** The visible tiles of a pyramid level, each with its box in page coordinates. */
  #listTiles(level) {
    const {bounds} = this.source, visible = this.viewport.getVisibleBox(), extent = TILE_SIZE * 2 ** level;
    const getRange = (axis, size) => [
      Math.max(Math.floor((visible[axis] - bounds[axis]) / extent), 0),
      Math.ceil(Math.min(visible[axis] + visible[size] - bounds[axis], bounds[size]) / extent),
    ];
    const [firstRow, stopRow] = getRange("y", "height"), [firstColumn, stopColumn] = getRange("x", "width");
    const tiles = [];
    for (let row = firstRow; row < stopRow; row++) {
      for (let column = firstColumn; column < stopColumn; column++) {
        const width = Math.min(extent, bounds.width - column * extent);
        const height = Math.min(extent, bounds.height - row * extent);
        tiles.push({level, row, column, x: bounds.x + column * extent, y: bounds.y + row * extent, width, height});
      }
    }
    return tiles;
  }

  /** The part of `tile` to preview: [top, left, bottom, right] within it, rounded outward. */
  #getVisibleBox(tile) {
    const visible = this.viewport.getVisibleBox(), step = PREVIEW_STEP * 2 ** tile.level;
    const getStart = axis => Math.max(Math.floor((visible[axis] - tile[axis]) / step) * step, 0);
    const getStop = (axis, size) => Math.min(Math.ceil((visible[axis] + visible[size] - tile[axis]) / step) * step, tile[size]);
    return [getStart("y"), getStart("x"), getStop("y", "height"), getStop("x", "width")];
  }

  #getSlot(layer, {level, row, column}) {
    return `${this.source.key} ${layer} ${level} ${row} ${column}`;
  }

  #draw() {
    this.#updateSize();
    const context = this.#context;
    context.reset();
    this.#minimap.draw();
    if (!this.source) {
      this.#cache.request([]);
      Object.assign(this, {isLoading: false, isLive: false, error: null});
      return;
    }
    const level = clamp(Math.floor(0.3 - Math.log2(this.viewport.scale)), 0, this.#getLastLevel());
    const panes = this.#getPanes();
    for (const pane of panes) this.#drawPane(pane, level);
    if (panes.length > 1) {
      for (const [color, halfWidth] of [["#000", 2], ["#fff", 1]]) {
        context.fillStyle = color;
        context.fillRect(panes[1].left - halfWidth, 0, 2 * halfWidth, this.canvas.height);
      }
    }
    this.#requestTiles(level);
  }

  #drawPane({layer, left, right, offset}, level) {
    const context = this.#context, {viewport, source, page} = this;
    const translation = new DOMMatrix().translate(offset, 0);
    // Edges are rounded to device pixels, so that no seam shows between tiles.
    const scaleBox = ({x, y, width, height}) => {
      const [x0, y0, x1, y1] = [x, y, x + width, y + height].map(value => Math.round(value * viewport.scale));
      return [x0, y0, x1 - x0, y1 - y0];
    };
    context.save();
    context.beginPath();
    context.rect(left, 0, right - left, this.canvas.height);
    context.clip();
    context.setTransform(translation.multiply(viewport.getPixelMatrix()));
    context.beginPath();
    context.rect(...scaleBox(source.bounds));
    context.clip();
    const getImage = tile => this.#cache.get(this.#getSlot(layer, tile))?.image;
    // Until a level is complete, the coarser ones and the thumbnail show through as placeholders.
    const levels = [this.#listTiles(level)];
    while (!levels[0].every(getImage) && level + levels.length <= this.#getLastLevel()) {
      levels.unshift(this.#listTiles(level + levels.length));
    }
    if (!levels[0].every(getImage)) {
      context.fillStyle = "#808080";
      if (layer === "removed") context.fill();
      else context.drawImage(source.thumbnail, ...scaleBox({...page, x: 0, y: 0}));
    }
    for (const tile of levels.flat().filter(getImage)) {
      const factor = 2 ** tile.level;
      context.imageSmoothingEnabled = factor > 1 || viewport.scale < 1;
      context.drawImage(getImage(tile), 0, 0, tile.width / factor, tile.height / factor, ...scaleBox(tile));
    }
    context.setTransform(translation.multiply(viewport.getMatrix()));
    this.drawOverlay(context, viewport);
    context.restore();
  }

  #requestTiles(level) {
    const {center} = this.viewport;
    // From the center outward, row by row, since the server decodes a row of tiles at once.
    const compare = (a, b, axis) => Math.abs(getCenter(a)[axis] - center[axis]) - Math.abs(getCenter(b)[axis] - center[axis]);
    const tiles = this.#listTiles(level).sort((a, b) => compare(a, b, "y") || a.row - b.row || compare(a, b, "x"));
    const pixelCount = tiles.reduce((sum, tile) => sum + tile.width * tile.height, 0);
    this.isLive = this.editsDigest !== null && this.onlyLayer !== "after" && pixelCount <= MAX_LIVE_PIXEL_COUNT;
    // Both layers are loaded even if one is hidden, so that switching between them is instant.
    const layers = this.onlyLayer ? [this.onlyLayer] : this.mode === "removed" ? ["removed"] : ["before", "after"];
    const requests = tiles.flatMap(tile => layers.map(layer => ({
      slot: this.#getSlot(layer, tile),
      url: this.source.getTileUrl(
        layer, tile, this.isLive && layer !== "before" && {editsDigest: this.editsDigest, box: this.#getVisibleBox(tile)}),
    })));
    this.isLoading = this.#cache.request(requests) > 0;
    const failed = requests.find(({slot, url}) => this.#cache.get(slot)?.error && this.#cache.get(slot).url === url);
    this.error = failed ? this.#cache.get(failed.slot).error : null;
  }
}
