// Creates the page's parts, connects them, and polls the server for changes.

import {setStrength} from "commands";
import {formatCount, getElement, setText, showToast} from "dom";
import {Editor} from "editor";
import {bindCommands} from "keyboard";
import {OfflineBackend} from "offline_backend";
import {renderProgress, renderScan, renderView} from "panels";
import {ScanList} from "scan_list";
import {ServerBackend} from "server_backend";
import {Tools} from "tools";
import {Viewer} from "viewer";
import {Workspace} from "workspace";

const POLL_INTERVAL_MS = {idle: 2000, applying: 300};
const CLICK_RADIUS = 8;  // CSS pixels

const reportData = JSON.parse(getElement("report-data").textContent);
const backend = reportData ? new OfflineBackend(reportData) : new ServerBackend();
const viewer = new Viewer(url => backend.loadImage(url));
const workspace = new Workspace(backend, viewer, () => renderScan(app));
const list = new ScanList(row => {
  tools.select("pan");
  return workspace.openScan(row);
});
const tools = new Tools(viewer, {
  onShape(shape) {
    const page = workspace.page.index, description = shape.points ? "brush stroke" : "protected region";
    editor.changeEdits(description, ({shapes}) => ({shapes: [...shapes, {...shape, page}]}));
  },
  onClick(point) {
    const {annotations} = workspace;
    annotations.selectedIndex = annotations.findIndexAt(point, CLICK_RADIUS * devicePixelRatio / viewer.viewport.scale);
    render();
  },
});
const editor = new Editor(backend, workspace, {
  onSaved: adoptScan,
  onSettled: render,
  async revealScan(id, pagePosition) {
    await list.select(list.getRow(id));
    const page = workspace.scan?.pages[pagePosition];
    if (page && page !== workspace.page) workspace.openPage(page);
  },
});
const app = {backend, viewer, workspace, list, tools, editor, render, applyEdits, applyStatus: null};
let cursor = "", lastState, pollTimer, prefetchedRow, isConnected = true;

function render() {
  renderProgress(app);
  renderScan(app);
  viewer.requestDraw();
}

function adoptScan(scan) {
  const row = list.getRow(scan.id);
  if (row && (row.decision !== scan.review.decision || row.is_pending !== scan.is_pending)) {
    list.merge({scans: [{id: scan.id, decision: scan.review.decision, is_pending: scan.is_pending}], failures: list.failures});
  }
  workspace.updateScan(scan);
}

function adoptApplyStatus(status) {
  if (app.applyStatus?.is_running && !status.is_running) {
    showToast(status.error ?? `Applied the edits to ${formatCount(status.done_count, "scan")}.`, Boolean(status.error));
  }
  app.applyStatus = status;
}

async function applyEdits() {
  await editor.change("", () => null);  // waits for earlier changes to be saved
  if (!list.results.some(row => row.is_pending)) return showToast("There are no edits to apply.");
  try {
    app.applyStatus = {...await backend.applyEdits(), is_running: true};
    schedulePoll();
  } catch (error) {
    showToast(error.message, true);
  }
}

/** Pick up what a run, another window or another program has changed. */
async function refresh() {
  const changeCount = editor.changeCount, {applyStatus} = app;
  const listing = await backend.listScans(cursor);
  const scan = backend.isEditable && workspace.scan && await backend.getScan(workspace.scan.id).catch(() => null);
  // These responses may predate a change that was made meanwhile. The next poll repeats them.
  if (editor.unsavedCount || changeCount !== editor.changeCount || applyStatus !== app.applyStatus) return;
  const state = JSON.stringify([listing.cursor, listing.result_count, listing.failures, listing.apply_status, scan]);
  if (state === lastState && cursor && !applyStatus?.is_running) return;
  lastState = state;
  setText("directory-name", listing.directory_name);
  document.title = `${listing.directory_name} · restorer review`;
  list.merge(listing);
  cursor = listing.result_count === list.results.length ? listing.cursor : "";
  if (scan) adoptScan(scan);
  if (listing.apply_status) adoptApplyStatus(listing.apply_status);
  render();
}

function schedulePoll() {
  clearTimeout(pollTimer);
  pollTimer = setTimeout(poll, POLL_INTERVAL_MS[app.applyStatus?.is_running ? "applying" : "idle"]);
}

async function poll() {
  try {
    if (!document.hidden || !cursor) await refresh();
    isConnected = true;
  } catch (error) {
    if (isConnected) showToast(error.message, true);
    isConnected = false;
  }
  if (backend.isEditable) schedulePoll();
}

viewer.drawOverlay = (context, viewport) => {
  if (getElement("outlines").checked) workspace.annotations.draw(context, viewport);
  tools.draw(context, viewport);
};
viewer.onDraw = () => {
  renderView(app);
  if (backend.isEditable && viewer.source && !viewer.isLoading && prefetchedRow !== workspace.row) {
    prefetchedRow = workspace.row;
    workspace.prefetchScan(list.findNextUnreviewed());
  }
};
getElement("outlines").onchange = () => viewer.requestDraw();
getElement("view-mode").onchange = event => viewer.mode = event.target.value;
getElement("page-select").onchange = event => {
  tools.select("pan");
  workspace.openPage(workspace.scan.pages[event.target.selectedIndex]);
};
getElement("display-mode").onchange = () => workspace.page && workspace.openPage(workspace.page, true);
getElement("strength").oninput = event => setText("strength-value", event.target.valueAsNumber.toFixed(2));
getElement("strength").onchange = ({target: {valueAsNumber}}) => setStrength(app, () => valueAsNumber);
getElement("note").onchange = ({target: {value}}) =>
  editor.change("note", scan => value === scan.review.note ? null : {note: value.toWellFormed()});

document.body.classList.toggle("offline", !backend.isEditable);
bindCommands(app);
await poll();
