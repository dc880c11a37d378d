// Changes to reviews: saves them one at a time, in order, and keeps the undo history.

import {showToast} from "dom";

export class Editor {
  undoStack = [];
  redoStack = [];
  unsavedCount = 0;
  changeCount = 0;
  #queue = Promise.resolve();
  #backend;
  #workspace;
  #callbacks;

  /** `callbacks`: onSaved(scan), onSettled(), and revealScan(id, pagePosition) for undo and redo. */
  constructor(backend, workspace, callbacks) {
    this.#backend = backend;
    this.#workspace = workspace;
    this.#callbacks = callbacks;
    addEventListener("beforeunload", event => {
      document.activeElement?.blur();  // saves a note that is being typed
      if (this.unsavedCount) event.preventDefault();
    });
  }

  /**
   * Change the review of the scan that is open now. `getChanges` gets that scan's latest details,
   * and returns the fields to replace, or null. Resolves to whether something was saved.
   */
  change(description, getChanges) {
    const workspace = this.#workspace, {row} = workspace;
    const visible = workspace.scanLoaded.then(() => workspace.row?.id === row?.id ? workspace.scan : null);
    const knownScan = workspace.scan, pagePosition = workspace.page?.position;
    return this.#enqueue(async () => {
      const seen = knownScan ?? await visible;
      if (!seen) return false;
      const latest = workspace.scan?.id === seen.id ? workspace.scan : await this.#backend.getScan(seen.id);
      const changes = getChanges(latest);
      if (!changes) return false;
      const saved = await this.#save({...latest, version: seen.version}, changes);
      const {id, version} = saved, fields = Object.keys({...changes, decision: null});
      const select = review => Object.fromEntries(fields.map(field => [field, review[field]]));
      this.undoStack.push({description, id, version, pagePosition, before: select(latest.review), after: select(saved.review)});
      this.redoStack = [];
      return true;
    });
  }

  /** Like `change`, for the edits. The result will change, so its decision no longer holds. */
  changeEdits(description, getChanges) {
    return this.change(description, scan => {
      const edits = {shapes: [], ...scan.review.edits}, changes = getChanges(edits, scan);
      return changes && {edits: {...edits, ...changes}, decision: null};
    });
  }

  undo() {
    return this.#enqueue(() => this.#restore("undoStack", "redoStack", "before", "Undone"));
  }

  redo() {
    return this.#enqueue(() => this.#restore("redoStack", "undoStack", "after", "Redone"));
  }

  async #restore(fromStack, toStack, side, verb) {
    const entry = this[fromStack].at(-1);
    if (!entry) return showToast(`Nothing can be ${verb.toLowerCase()}.`);
    const scan = await this.#backend.getScan(entry.id);
    // A decision belongs to the result that it was made on.
    await this.#save(scan, scan.version === entry.version ? entry[side] : {...entry[side], decision: null});
    this[toStack].push(this[fromStack].pop());
    await this.#callbacks.revealScan(entry.id, entry.pagePosition);
    showToast(`${verb}: ${entry.description}`);
  }

  async #save(scan, changes) {
    try {
      const saved = await this.#backend.saveReview(scan, {...scan.review, ...changes});
      this.#callbacks.onSaved(saved);
      return saved;
    } catch (error) {  // after a conflict, show the state that caused it
      await this.#backend.getScan(scan.id).then(this.#callbacks.onSaved, () => {});
      throw error;
    }
  }

  #enqueue(task) {
    this.unsavedCount++;
    this.changeCount++;
    document.body.ariaBusy = true;
    return this.#queue = this.#queue.then(task)
      .catch(error => showToast(`Not saved. ${error.message}`, true))
      .finally(() => {
        document.body.ariaBusy = --this.unsavedCount > 0;
        this.#callbacks.onSettled();
      });
  }
}
