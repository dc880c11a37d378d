// The ranked, filterable list of scans. Only the visible rows exist in the DOM.

import {clamp, createElement, createIsolatedText, formatCount, formatInteger, getElement, setText, splitPath} from "dom";

const ROW_HEIGHT_REM = 2.8;
const OVERSCAN_ROW_COUNT = 5;
export const STATE_LABELS = {
  unreviewed: "To review", accepted: "Accepted", rejected: "Rejected", pending: "Edited", failed: "Failed",
};
const STATE_MARKERS = {unreviewed: "", accepted: "✓", rejected: "✕", pending: "✎", failed: "!"};

export const getState = row =>
  row.error !== undefined ? "failed" : row.decision ?? (row.is_pending ? "pending" : "unreviewed");

/** Fold case, accents, Unicode normalization form and the path separator. */
const normalizeForSearch = text =>
  text.normalize("NFKD").replace(/[\u0300-\u036f]/g, "").toLowerCase().replaceAll("\\", "/");

function matchesState(row, state) {
  if (state === "pending") return row.is_pending;
  if (state === "unreviewed") return row.error === undefined && !row.decision;
  return state === "all" || getState(row) === state;
}

export class ScanList {
  results = [];  // in order of priority
  failures = [];
  matches = [];  // the rows that pass the filters: failures, then results
  selected = null;
  #resultsById = new Map();
  #onSelect;
  #element = getElement("scan-list");

  constructor(onSelect) {
    this.#onSelect = onSelect;
    this.#element.onscroll = () => this.#renderRows();
    new ResizeObserver(() => this.#scrollToSelection()).observe(this.#element);
    getElement("name-filter").oninput = getElement("state-filter").onchange = () => this.applyFilters();
  }

  getRow(id) {
    return this.#resultsById.get(id);
  }

  /** Merge a listing from the backend: every result, or those that changed since a cursor. */
  merge({scans, failures, is_complete}) {
    const failureRows = failures.map(failure => ({...failure, id: `failed:${failure.name}`}));
    const serialize = rows => JSON.stringify(rows.map(row => [row.id, row.error]));
    if (!is_complete && !scans.length && serialize(failureRows) === serialize(this.failures)) return;
    if (is_complete) this.#resultsById.clear();
    let needsSort = is_complete;
    for (const scan of scans) {
      const row = this.#resultsById.get(scan.id);
      needsSort ||= !row;  // a known scan keeps its rank, so that the list does not jump
      this.#resultsById.set(scan.id, row ? Object.assign(row, scan) : scan);
    }
    if (needsSort) {
      this.results = [...this.#resultsById.values()].sort((a, b) => b.repaired - a.repaired || b.risk - a.risk);
      this.results.forEach((row, index) => row.rank = index + 1);
    }
    this.failures = failureRows;
    const id = this.selected?.id;
    this.selected = this.getRow(id) ?? failureRows.find(row => row.id === id) ?? null;
    this.#updateMatches(this.selected);
    if (!this.selected) this.select(this.findNextUnreviewed() ?? this.matches[0]);
  }

  applyFilters() {
    this.#updateMatches(null);
    if (this.matches.includes(this.selected)) this.#scrollToSelection();
    else this.select(this.matches[0]);
  }

  /** `retainedRow` stays listed even if it no longer matches, so that stepping on from it works. */
  #updateMatches(retainedRow) {
    const terms = normalizeForSearch(getElement("name-filter").value).split(/\s+/).filter(Boolean);
    const state = getElement("state-filter").value;
    const matchesName = row =>
      terms.every(term => (row.searchText ??= normalizeForSearch(row.name)).includes(term));
    this.matches = this.failures.concat(this.results)
      .filter(row => row === retainedRow || (matchesState(row, state) && matchesName(row)));
    setText("match-count", terms.length || state !== "all"
      ? `${formatCount(this.matches.length, "scan")} shown` : "Most in need of a check first");
    this.#renderRows();
  }

  select(row = null) {
    if (row && !this.matches.includes(row)) this.#updateMatches(row);
    const hasChanged = row !== this.selected || !row;
    this.selected = row;
    this.#scrollToSelection();
    if (hasChanged) return this.#onSelect(row);
  }

  /** Return the row `offset` rows from the selection, or the first or last one. */
  getRelativeRow(offset) {
    return this.matches[clamp(this.matches.indexOf(this.selected) + offset, 0, this.matches.length - 1)];
  }

  /** Return the next listed scan without a decision, wrapping around at the end. */
  findNextUnreviewed() {
    const index = this.matches.indexOf(this.selected);
    const isCandidate = row => row !== this.selected && matchesState(row, "unreviewed");
    return this.matches.find((row, each) => each > index && isCandidate(row)) ?? this.matches.find(isCandidate);
  }

  get #rowHeight() {
    return ROW_HEIGHT_REM * parseFloat(getComputedStyle(document.documentElement).fontSize);
  }

  #scrollToSelection() {
    const element = this.#element, height = this.#rowHeight;
    const top = Math.max(this.matches.indexOf(this.selected), 0) * height;
    getElement("scan-rows").style.height = `${this.matches.length * height}px`;
    element.scrollTop = clamp(element.scrollTop, top + height - element.clientHeight, top);
    this.#renderRows();
  }

  #renderRows() {
    const element = this.#element, height = this.#rowHeight, container = getElement("scan-rows");
    container.style.height = `${this.matches.length * height}px`;
    const start = Math.max(Math.floor(element.scrollTop / height) - OVERSCAN_ROW_COUNT, 0);
    const stop = start + Math.ceil(element.clientHeight / height) + 2 * OVERSCAN_ROW_COUNT;
    element.removeAttribute("aria-activedescendant");
    container.replaceChildren(
      ...this.matches.slice(start, stop).map((row, offset) => this.#createOption(row, start + offset, height)));
  }

  #createOption(row, index, height) {
    const [directory, name] = splitPath(row.name), state = getState(row);
    const option = createElement("div",
      {
        id: `row-${index}`, role: "option", title: row.name, ariaLabel: `${row.name}, ${STATE_LABELS[state]}`,
        ariaSelected: row === this.selected, ariaPosInSet: index + 1, ariaSetSize: this.matches.length,
      },
      createElement("span", {className: "marker"}, STATE_MARKERS[state]),
      createElement("span", {className: "path"},
        createElement("span", {className: "name"}, createIsolatedText(name)),
        createElement("span", {className: "directory"}, createIsolatedText(directory.slice(0, -1)))),
      createElement("span", {className: "rank"}, row.rank ? formatInteger(row.rank) : "failed"));
    option.dataset.state = state;
    option.style.top = `${index * height}px`;
    option.onclick = () => {
      this.#element.focus();
      this.select(row);
    };
    if (row === this.selected) this.#element.setAttribute("aria-activedescendant", option.id);
    return option;
  }
}
