// Loads tiles, a few at a time, and keeps the most recently drawn ones.

// Below a browser's six connections to one host, so that saving never waits behind tiles.
const MAX_REQUEST_COUNT = 3;
const NOTIFY_INTERVAL_MS = 200;
const MIN_CAPACITY = 160;

export class TileCache {
  // By slot, a tile's position. A slot keeps its old image until that of a new URL has loaded.
  #entries = new Map();
  #queue = [];
  #activeSlots = new Set();
  #capacity = MIN_CAPACITY;
  #notifyTimer;
  #notifyTime = 0;
  #loadImage;
  #onLoad;

  constructor(loadImage, onLoad) {
    this.#loadImage = loadImage;
    this.#onLoad = onLoad;
  }

  /** Return {url, image, error} or undefined, and mark the slot as recently used. */
  get(slot) {
    const entry = this.#entries.get(slot);
    if (entry) this.#store(slot, entry);
    return entry;
  }

  /** Replace the queue by those `tiles` ({slot, url}) that are not loaded. Return their count. */
  request(tiles) {
    this.#capacity = Math.max(MIN_CAPACITY, 2 * tiles.length);
    this.#queue = tiles.filter(({slot, url}) => this.#entries.get(slot)?.url !== url);
    const missingCount = this.#queue.length;
    this.#startRequests();
    return missingCount;
  }

  clearErrors() {
    for (const [slot, entry] of this.#entries) if (entry.error) this.#entries.delete(slot);
  }

  #store(slot, entry) {
    this.#entries.delete(slot);
    this.#entries.set(slot, entry);
  }

  #startRequests() {
    while (this.#activeSlots.size < MAX_REQUEST_COUNT && this.#queue.length) {
      const tile = this.#queue.shift();
      if (!this.#activeSlots.has(tile.slot)) this.#load(tile);
    }
  }

  async #load({slot, url}) {
    this.#activeSlots.add(slot);
    const result = await this.#loadImage(url).then(image => ({image}), error => ({error}));
    this.#activeSlots.delete(slot);
    this.#entries.get(slot)?.image?.close?.();
    this.#store(slot, {url, ...result});
    for (const [oldSlot, entry] of this.#entries) {
      if (this.#entries.size <= this.#capacity) break;
      entry.image?.close?.();
      this.#entries.delete(oldSlot);
    }
    this.#startRequests();
    // Without a GPU a frame costs more than a tile, so tiles that arrive together share one.
    clearTimeout(this.#notifyTimer);
    const delay = this.#activeSlots.size ? this.#notifyTime + NOTIFY_INTERVAL_MS - performance.now() : 0;
    this.#notifyTimer = setTimeout(() => {
      this.#notifyTime = performance.now();
      this.#onLoad();
    }, delay);
  }
}
