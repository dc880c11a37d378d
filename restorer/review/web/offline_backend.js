// The data source of the offline report: JSON in the page, and one crop a page in PNG files.

export class OfflineBackend {
  isEditable = false;
  #data;

  constructor(data) {
    this.#data = data;
  }

  async listScans() {
    return this.#data.listing;
  }

  async getScan(id) {
    return this.#data.details[id];
  }

  async getRepairs(scan, page) {
    return page.crop?.repairs ?? [];
  }

  async loadImage(url) {
    const image = new Image();
    image.src = url;
    await image.decode().catch(() => {
      throw new Error(`${url} is missing. Run restorer review again.`);
    });
    return image;
  }

  async getImageSource(scan, page) {
    const {crop} = page;
    if (!crop) throw new Error(page.problem ?? scan.problem);
    return {
      key: crop.stem,
      bounds: crop,
      displayMode: crop.display_mode,
      thumbnail: await this.loadImage(`${crop.stem}-thumbnail.png`),
      getTileUrl: layer => `${crop.stem}-${layer}.png`,
    };
  }
}
