// The scan and the page that are open: loads them, and keeps the viewer and annotations in step.

import {Annotations} from "annotations";
import {getElement, showToast} from "dom";

const MAX_PREFETCH_PIXEL_COUNT = 30_000_000;

export class Workspace {
  row = null;  // from the list
  scan = null;  // its details, once loaded
  page = null;
  repairs = null;  // of the page, once loaded
  problem = "";  // why there is no image
  annotations = new Annotations();
  scanLoaded = Promise.resolve();
  repairsLoaded = Promise.resolve();
  #generation = 0;  // incremented by each navigation, to discard the responses to earlier ones
  #backend;
  #viewer;
  #onChange;

  constructor(backend, viewer, onChange) {
    this.#backend = backend;
    this.#viewer = viewer;
    this.#onChange = onChange;
  }

  openScan(row) {
    const generation = ++this.#generation;
    Object.assign(this, {row, scan: null, page: null, repairs: null, problem: ""});
    this.#viewer.show(null);
    this.annotations.selectedIndex = -1;
    if (!row) this.problem = "No scan to show.";
    else if (row.error !== undefined) this.problem = `${row.name} failed:\n${row.error}`;
    this.#publish();
    if (this.problem) return this.scanLoaded = Promise.resolve();
    return this.scanLoaded = this.#backend.getScan(row.id).then(scan => {
      if (generation !== this.#generation) return;
      this.scan = scan;
      this.openPage(scan.pages[scan.first_page_position]);
    }, error => this.#fail(error, generation));
  }

  async openPage(page, keepsViewport = false) {
    const generation = ++this.#generation, {scan} = this;
    if (!keepsViewport) this.#viewer.show(null);
    if (page !== this.page) {
      this.repairs = null;
      this.annotations.selectedIndex = -1;
    }
    Object.assign(this, {page, problem: page ? "" : scan.problem});
    this.#publish();
    if (!page) return;
    const shown = this.#backend.getImageSource(scan, page, getElement("display-mode").value).then(source => {
      if (generation !== this.#generation) return;
      this.#viewer.show(source, page, keepsViewport && this.#viewer.source !== null);
      this.#publish();
    });
    this.repairsLoaded = shown.then(async () => {
      if (generation !== this.#generation || this.repairs) return;
      const repairs = await this.#backend.getRepairs(scan, page).catch(error => {
        if (generation === this.#generation) showToast(`The repairs cannot be listed: ${error.message}`, true);
        return [];
      });
      if (generation !== this.#generation) return;
      this.repairs = repairs;
      this.#publish();
    }, error => this.#fail(error, generation));
  }

  /** Adopt newer details of a scan, if it is still open. Its images reload if its files changed. */
  updateScan(scan) {
    const previous = this.scan;
    if (scan.id !== previous?.id) return;
    const isSameVersion = scan.version === previous.version;
    if (isSameVersion && scan.review.revision < previous.review.revision) return;  // overtaken by a save
    this.scan = isSameVersion ? {...scan, pages: previous.pages} : scan;
    if (isSameVersion) return this.#publish();
    const page = scan.pages[this.page?.position ?? 0] ?? scan.pages[0];
    this.openPage(page, page?.width === this.page?.width && page?.height === this.page?.height);
  }

  /** Have the server decode the scan of `row` before it is opened. Errors surface only then. */
  async prefetchScan(row) {
    if (!row || row === this.row || row.error !== undefined) return;
    try {
      const scan = await this.#backend.getScan(row.id), page = scan.pages[scan.first_page_position];
      if (page.width * page.height > MAX_PREFETCH_PIXEL_COUNT) return;
      await this.#backend.getImageSource(scan, page, getElement("display-mode").value);
    } catch {
      // Reported by openScan.
    }
  }

  #fail(error, generation) {
    if (generation !== this.#generation) return;
    Object.assign(this, {problem: error.message, repairs: []});
    this.#viewer.show(null);
    this.#publish();
  }

  #publish() {
    const {scan, page} = this, viewer = this.#viewer;
    const shapes = scan?.review.edits.shapes?.filter(shape => shape.page === page?.index) ?? [];
    this.annotations.update(this.repairs ?? [], shapes);
    viewer.onlyLayer = scan?.has_source === false ? "after" : scan?.has_result === false ? "before" : null;
    viewer.editsDigest = this.#backend.isEditable && scan?.is_pending && page?.index !== null ? scan.edits_digest : null;
    viewer.requestDraw();
    this.#onChange();
  }
}
