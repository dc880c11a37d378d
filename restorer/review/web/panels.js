// Renders the text and the controls around the canvas from the application's state.

import {createElement, createIsolatedText, formatCount, formatInteger, formatPercent, getElement, setText, splitPath} from "dom";
import {STATE_LABELS, getState} from "scan_list";

const DISPLAY_NOTES = {linear: "Linear scan, brightened for display.", negative: "Negative, shown as a positive."};
const SHAPE_NAMES = {rejected_repair: "Rejected repair", brush_stroke: "Brush stroke", protected_region: "Protected region"};
const TOOL_HINTS = {
  brush: "Drag over a defect, or use the arrow keys with Enter to start and finish. [ and ] set the size. Esc leaves.",
  protect: "Drag a rectangle, or use the arrow keys with Enter at two corners. Esc leaves.",
};

/** Replace an element's children only if `key` changed, which keeps focus and announcements stable. */
function updateChildren(id, key, createChildren) {
  const element = getElement(id);
  if (element.renderedKey !== key) element.replaceChildren(...createChildren());
  element.renderedKey = key;
}

export function getEffectiveSettings(scan) {
  const {edits} = scan.review;
  return {strength: edits.strength ?? scan.strength, repair: edits.repair ?? scan.repair};
}

export function renderProgress({list, backend, applyStatus}) {
  let decidedCount = 0, pendingCount = 0;
  for (const row of list.results) {
    if (row.decision) decidedCount++;
    if (row.is_pending) pendingCount++;
  }
  const total = list.results.length, failureCount = list.failures.length;
  const progress = `${formatInteger(decidedCount)} of ${formatInteger(total)} reviewed`;
  setText("progress-text", backend.isEditable || decidedCount ? progress : formatCount(total, "scan"));
  Object.assign(getElement("progress"), {max: total || 1, value: decidedCount});
  setText("failure-button", `${formatCount(failureCount, "file")} failed`);
  getElement("failure-button").hidden = !failureCount;
  setText("sidebar-button", `Scans ${formatInteger(decidedCount)}/${formatInteger(total)}` +
    (failureCount ? `, ${formatInteger(failureCount)} failed` : ""));
  const isRunning = applyStatus?.is_running;
  setText("apply-button", isRunning
    ? `Applying edits: ${formatInteger(applyStatus.done_count)} done…`
    : `Apply the edits to ${formatCount(pendingCount, "scan")}`);
  Object.assign(getElement("apply-button"), {hidden: !pendingCount && !isRunning, disabled: isRunning});
}

function describeRank(row, scan, total) {
  if (!row?.rank) return "";
  const page = scan?.pages[scan.first_page_position];
  const subject = scan?.pages.length > 1 ? `page ${page.position + 1}` : "the image";
  const reason = row.repaired
    ? `repairs replaced ${formatPercent(row.repaired)} of ${subject}. Scans with the largest repaired area come first.`
    : row.risk
      ? `nothing was repaired, and what was removed from ${subject} may hold detail of ${formatPercent(row.risk)} of its tonal range.`
      : "nothing was repaired, and no loss of detail was measured.";
  return `Rank ${formatInteger(row.rank)} of ${formatInteger(total)}: ${reason}`;
}

function describeRepairs({page, repairs, annotations}) {
  const {selected, selectedIndex, repairCount, items} = annotations;
  if (!page) return "";
  if (!repairs) return "Listing the repairs…";
  if (selected?.repair) {
    const size = formatCount(selected.repair.pixel_count, "pixel");
    return `Repair ${formatInteger(selectedIndex + 1)} of ${formatInteger(repairCount)}: ${size}${selected.shape ? ", rejected" : ""}.`;
  }
  if (selected) return `Edit ${selectedIndex - repairCount + 1} of ${items.length - repairCount}: ${SHAPE_NAMES[selected.type]}.`;
  const editCount = items.filter(item => item.shape).length;
  const isCrop = page.crop?.width < page.width || page.crop?.height < page.height;
  const count = isCrop && page.defect_count > repairCount
    ? `${formatInteger(repairCount)} of the page's ${formatCount(page.defect_count, "repair")} in this crop`
    : `${formatCount(repairCount, "repair")} ${isCrop ? "in this crop" : "on this page"}`;
  return `${count}${repairCount > 1 ? ", largest change first" : ""}.${editCount ? ` ${formatCount(editCount, "edit")}.` : ""}`;
}

function listFacts(scan, page) {
  if (!page) return [];
  const [width, height] = page.orientation > 4 ? [page.height, page.width] : [page.width, page.height];
  return [
    ["Size", `${formatInteger(width)} × ${formatInteger(height)}`],
    ["Noise", page.noise],
    ["Removed", page.index === null ? "nothing: copied unchanged"
      : `${page.removed.toFixed(1)} of 255, of which ${page.risk.toFixed(1)} may be detail`],
    ["Repaired", page.repaired && `${formatPercent(page.repaired)} of the pixels`],
    ["Model", scan.model],
  ].filter(([, value]) => value);
}

function renderHeader({row, scan, page}) {
  const [directory, name] = splitPath(row?.name ?? ""), state = row ? getState(row) : "";
  updateChildren("scan-directory", directory, () => [createIsolatedText(directory)]);
  updateChildren("scan-name", name, () => [createIsolatedText(name)]);
  getElement("scan-title").title = row?.name ?? "";
  setText("scan-state", STATE_LABELS[state] ?? "");
  getElement("scan-state").dataset.state = state;
  const notices = scan?.notices ?? [], pages = scan?.pages ?? [];
  updateChildren("notices", notices.join(), () => notices.map(notice => createElement("li", {}, notice)));
  updateChildren("page-select", pages.length, () => pages.map((_, index) => new Option(`Page ${index + 1}/${pages.length}`)));
  Object.assign(getElement("page-select"), {hidden: pages.length < 2, selectedIndex: pages.indexOf(page)});
}

function renderSettings({workspace: {scan}, editor, backend}) {
  const note = getElement("note");
  getElement("note-section").hidden = !backend.isEditable && !scan?.review.note;
  getElement("settings-section").disabled = note.disabled = !scan;
  getElement("accept-button").disabled = getElement("reject-button").disabled = !scan;
  getElement("undo-button").disabled = !editor.undoStack.length;
  getElement("redo-button").disabled = !editor.redoStack.length;
  note.readOnly = !backend.isEditable;
  // Controls that the user is changing keep their values until those are saved.
  if (editor.unsavedCount && scan?.id === note.dataset.scanId) return;
  if (document.activeElement !== note || scan?.id !== note.dataset.scanId) note.value = scan?.review.note ?? "";
  note.dataset.scanId = scan?.id ?? "";
  if (!scan || !backend.isEditable) return;
  const {strength, repair} = getEffectiveSettings(scan);
  if (!getElement("strength").matches(":active")) {
    getElement("strength").value = strength;
    setText("strength-value", strength.toFixed(2));
  }
  getElement("repair-enabled").checked = repair;
  getElement("reset-button").disabled = !scan.edits_digest;
}

export function renderScan(app) {
  const {workspace, list} = app, {row, scan, page, annotations} = workspace;
  renderHeader(workspace);
  renderSettings(app);
  setText("rank-reason", describeRank(row, scan, list.results.length));
  setText("repair-status", describeRepairs(workspace));
  getElement("previous-repair").disabled = getElement("next-repair").disabled = !annotations.items.length;
  const {selected} = annotations, rejectButton = getElement("reject-repair");
  rejectButton.disabled = !selected;
  rejectButton.firstChild.data = !selected?.shape ? "Reject repair" : selected.shape.contours ? "Restore repair" : "Delete edit";
  const facts = listFacts(scan, page);
  updateChildren("facts", facts.join(), () =>
    facts.flatMap(([term, value]) => [createElement("dt", {}, term), createElement("dd", {}, value)]));
}

function describeView({viewer, workspace, tools}) {
  const {source, page} = viewer;
  if (!source) return "";
  const {width, height} = source.bounds, isCrop = width < page.width || height < page.height;
  return TOOL_HINTS[tools.name] ?? [
    isCrop && `A ${width} × ${height} crop, ${formatPercent(width * height / (page.width * page.height))} of the page, ` +
      `where ${page.repaired ? "most was repaired" : "detail is most at risk"}. restorer review --serve shows whole pages.`,
    workspace.annotations.selected && describeRepairs(workspace),
    viewer.editsDigest !== null && (viewer.isLive ? "Preview of edits that are not applied yet." : "Zoom in to preview the edits."),
    viewer.mode === "removed" && "What was removed, amplified. It should show no edges but those of defects.",
    DISPLAY_NOTES[source.displayMode],
  ].filter(Boolean).join(" ");
}

export function renderView(app) {
  const {viewer, workspace} = app, {mode, source} = viewer;
  const after = viewer.isLive ? "After (preview)" : viewer.editsDigest !== null ? "After (without the edits)" : "After";
  setText("left-label", !source || mode === "after" ? "" : mode === "removed" ? "Removed" : "Before");
  setText("right-label", source && mode !== "before" && mode !== "removed" ? after : "");
  getElement("split").hidden = !source || mode !== "split";
  const zoom = `${Math.round(100 * viewer.viewport.scale)}%`;
  setText("zoom-button", zoom);
  getElement("zoom-button").ariaLabel = `${zoom}. Zoom to 100%`;
  setText("view-status", describeView(app));
  const problem = workspace.problem || viewer.error?.message || "";
  setText("problem", problem);
  getElement("problem").hidden = !problem;
  getElement("loading").hidden = !(viewer.isLoading || (!source && !problem));
}
