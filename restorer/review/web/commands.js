// Every action of the page, with its keys. Buttons, shortcuts and the help dialog derive from it.

import {clamp, getElement, showToast} from "dom";
import {getEffectiveSettings} from "panels";

const LIST_PAGE_ROW_COUNT = 20;
const STRENGTH_STEP = 0.1;
const ARROWS = {ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowUp: [0, -1], ArrowDown: [0, 1]};

function cycleSelect(id, step = 1) {
  const select = getElement(id);
  select.selectedIndex = (select.selectedIndex + step + select.length) % select.length;
  select.dispatchEvent(new Event("change"));
  showToast(select.selectedOptions[0].text);
}

/** Open or close the "sidebar" or "panel" drawer. In a wide window both are always shown. */
export function setDrawer(name, isOpen) {
  const hadFocus = getElement(name).contains(document.activeElement);
  document.body.classList.toggle(`${name}-open`, isOpen);
  getElement(`${name}-button`).ariaExpanded = isOpen;
  if (hadFocus && !isOpen) getElement("canvas").focus();
}

function toggleDrawer(name, focusId) {
  setDrawer(name, !document.body.classList.contains(`${name}-open`));
  getElement(focusId).focus();
}

export function setStrength({editor}, getStrength) {
  return editor.changeEdits("strength", (edits, scan) => {
    const previous = getEffectiveSettings(scan).strength;
    const strength = clamp(Math.round(100 * getStrength(previous)) / 100, 0, 2);
    showToast(`Strength ${strength.toFixed(2)}`);
    return strength === previous ? null : {strength: strength === scan.strength ? null : strength};
  });
}

/** Each command has a `label` and `run`, and may have `keys`, `isEdit` and `isRepeatable`. */
function createScanCommands({list, workspace, editor, applyEdits}) {
  const step = (label, keys, offset) => ({label, keys, isRepeatable: true, run: () => list.select(list.getRelativeRow(offset))});
  const stepPage = offset => workspace.scan?.pages.length > 1 && cycleSelect("page-select", offset);
  const decide = async decision => {
    const {row} = workspace, name = row?.name;
    const isSaved = await editor.change(`${decision} ${name}`, () => ({decision}));
    if (!isSaved || list.selected?.id !== row.id) return;
    const next = list.findNextUnreviewed();
    showToast(`${decision === "accepted" ? "Accepted" : "Rejected"} ${name}.${next ? "" : " No listed scan is left to review."}`);
    if (next) list.select(next);
  };
  return {
    Scans: {
      selectNextScan: step("Next scan", ["ArrowDown", "j"], 1),
      selectPreviousScan: step("Previous scan", ["ArrowUp", "k"], -1),
      pageDown: step(`${LIST_PAGE_ROW_COUNT} scans down`, ["PageDown"], LIST_PAGE_ROW_COUNT),
      pageUp: step(`${LIST_PAGE_ROW_COUNT} scans up`, ["PageUp"], -LIST_PAGE_ROW_COUNT),
      selectFirstScan: step("First scan", ["Home"], -Infinity),
      selectLastScan: step("Last scan", ["End"], Infinity),
      selectNextPage: {label: "Next page of this scan", keys: ["."], run: () => stepPage(1)},
      selectPreviousPage: {label: "Previous page of this scan", keys: [","], run: () => stepPage(-1)},
      focusFilter: {label: "Filter by name", keys: ["/"], run() {
        setDrawer("sidebar", true);
        getElement("name-filter").focus();
        getElement("name-filter").select();
      }},
      cycleStateFilter: {label: "Filter by state", keys: ["f"], run: () => cycleSelect("state-filter")},
      showFailures: {label: "List the failed files", run() {
        getElement("state-filter").value = getElement("state-filter").value === "failed" ? "all" : "failed";
        list.applyFilters();
      }},
      toggleSidebar: {label: "Show or hide the list", run: () => toggleDrawer("sidebar", "scan-list")},
      togglePanel: {label: "Show or hide the details", run: () => toggleDrawer("panel", "outlines")},
    },
    Decisions: {
      acceptScan: {label: "Accept, and go to the next scan to review", keys: ["a"], isEdit: true, run: () => decide("accepted")},
      rejectScan: {label: "Reject, and go to the next scan to review", keys: ["r"], isEdit: true, run: () => decide("rejected")},
      clearDecision: {label: "Clear the decision", keys: ["u"], isEdit: true, run: () =>
        editor.change("clear the decision", scan => scan.review.decision && {decision: null})},
      editNote: {label: "Write a note (Enter saves it)", keys: ["t"], isEdit: true, run() {
        setDrawer("panel", true);
        getElement("note").focus();
      }},
      applyEdits: {label: "Apply all edits to the results", keys: ["Control+Enter"], isEdit: true, run: applyEdits},
      undo: {label: "Undo", keys: ["Control+z"], isEdit: true, run: () => editor.undo()},
      redo: {label: "Redo", keys: ["Control+y", "Control+Shift+z"], isEdit: true, run: () => editor.redo()},
    },
  };
}

function createViewCommands({viewer}) {
  const {viewport} = viewer;
  const toggleMode = (mode, otherMode) => () => viewer.mode = viewer.mode === mode ? otherMode : mode;
  const moveDivider = step => () => {
    if (viewer.mode === "split") getElement("split").valueAsNumber += step;
    viewer.mode = "split";
  };
  return {
    View: {
      toggleBefore: {label: "Before or after", keys: ["b"], run: toggleMode("before", "after")},
      toggleSideBySide: {label: "Side by side, or with a divider", keys: ["s"], run: toggleMode("side", "split")},
      toggleRemoved: {label: "What was removed", keys: ["d"], run: toggleMode("removed", "split")},
      moveDividerLeft: {label: "Divider left", keys: ["ArrowLeft"], isRepeatable: true, run: moveDivider(-5)},
      moveDividerRight: {label: "Divider right", keys: ["ArrowRight"], isRepeatable: true, run: moveDivider(5)},
      pan: {
        label: "Pan", keys: Object.keys(ARROWS).map(key => `Shift+${key}`), keyLabel: "Shift+arrows", isRepeatable: true,
        run: ({key}) => viewport.panBy(ARROWS[key][0] * viewport.width / 4, ARROWS[key][1] * viewport.height / 4),
      },
      zoomIn: {label: "Zoom in", keys: ["+", "="], run: () => viewport.stepZoom(1)},
      zoomOut: {label: "Zoom out", keys: ["-"], run: () => viewport.stepZoom(-1)},
      zoomToFit: {label: "Whole page", keys: ["0"], run: () => viewport.fit()},
      zoomTo100: {label: "Zoom to 100%, 200% or 400%", keys: ["1", "2", "4"], run: ({key}) => viewport.zoomTo(Number(key) || 1)},
      zoomToRisk: {label: "The part to check first, at 100%", keys: ["z"], run() {
        const [y, x] = viewer.page?.focus ?? [viewport.center.y, viewport.center.x];
        viewport.moveTo({x, y}, 1);
      }},
      toggleOutlines: {label: "Show or hide outlines", keys: ["o"], run: () => getElement("outlines").click()},
      cycleDisplayMode: {label: "Show as stored, linear or negative", keys: ["i"], isEdit: true, run: () => cycleSelect("display-mode")},
      showHelp: {label: "This help", keys: ["?"], run: () => getElement("help").showModal()},
      closeHelp: {label: "Close the help", run: () => getElement("help").close()},
    },
  };
}

function createRepairCommands(app) {
  const {viewer, workspace, editor, tools} = app, {annotations} = workspace;
  const stepRepair = async step => {
    await workspace.scanLoaded;
    await workspace.repairsLoaded;
    const count = annotations.items.length;
    if (!count) return showToast("This page has no repairs.");
    const index = annotations.selectedIndex;
    annotations.selectedIndex = index < 0 && step < 0 ? count - 1 : (index + step + count) % count;
    if (viewer.mode === "split") viewer.mode = "side";  // the divider would cut the repair in half
    viewer.viewport.focusOn(annotations.selected.box);
  };
  const toggleRepair = () => {
    const item = annotations.selected, pageIndex = workspace.page?.index;
    if (!item) return showToast("Select a repair first: press N, or click its outline.");
    const shape = item.shape ?? {type: "rejected_repair", page: pageIndex, contours: item.repair.contours};
    const getKey = each => JSON.stringify([each.page, each.contours, each.points, each.x, each.y, each.width, each.height]);
    // A brush stroke outranks a rejection, so rejecting the repair that it caused deletes it.
    const isCause = each => each.page === pageIndex && each.points && annotations.containsPixel(item, each.points[0]);
    if (!item.repair) annotations.selectedIndex = -1;
    return editor.changeEdits(item.shape ? "remove an edit" : "reject a repair", ({shapes}) => {
      const others = shapes.filter(each => getKey(each) !== getKey(shape));
      return {shapes: others.length < shapes.length || !item.repair ? others : [...shapes.filter(each => !isCause(each)), shape]};
    });
  };
  const useTool = name => () => {
    if (name !== "pan" && (!viewer.source || workspace.page.index === null)) return showToast("This page cannot be edited.");
    tools.select(tools.name === name ? "pan" : name);
  };
  return {
    "Repairs and edits": {
      selectNextRepair: {label: "Next repair", keys: ["n"], isRepeatable: true, run: () => stepRepair(1)},
      selectPreviousRepair: {label: "Previous repair", keys: ["Shift+n"], isRepeatable: true, run: () => stepRepair(-1)},
      toggleRepair: {label: "Reject or restore a repair, or delete an edit", keys: ["x", "Delete"], isEdit: true, run: toggleRepair},
      usePanTool: {label: "Pan", isEdit: true, run: useTool("pan")},
      useBrushTool: {label: "Brush over a missed defect", keys: ["h"], isEdit: true, run: useTool("brush")},
      useProtectTool: {label: "Protect a region", keys: ["p"], isEdit: true, run: useTool("protect")},
      shrinkBrush: {label: "Smaller brush", keys: ["["], isEdit: true, run: () => tools.stepBrushRadius(-1)},
      enlargeBrush: {label: "Larger brush", keys: ["]"], isEdit: true, run: () => tools.stepBrushRadius(1)},
      lowerStrength: {label: "Lower the strength", keys: ["q"], isEdit: true, run: () => setStrength(app, value => value - STRENGTH_STEP)},
      raiseStrength: {label: "Raise the strength", keys: ["w"], isEdit: true, run: () => setStrength(app, value => value + STRENGTH_STEP)},
      toggleRepairSetting: {label: "Turn this scan's repair on or off", keys: ["e"], isEdit: true, run: () =>
        editor.changeEdits("repair setting", (edits, scan) => {
          const repair = !getEffectiveSettings(scan).repair;
          showToast(`Repair is ${repair ? "on" : "off"} for this scan.`);
          return {repair: repair === scan.repair ? null : repair};
        })},
      resetEdits: {label: "Reset all edits of this scan", isEdit: true, run: () =>
        editor.changeEdits("reset all edits", () => ({strength: null, repair: null, shapes: []}))},
    },
  };
}

/** Return {group title: {command name: command}}. */
export function createCommands(app) {
  return {...createScanCommands(app), ...createViewCommands(app), ...createRepairCommands(app)};
}

/** The command for a key press that the brush or protect tool takes over, if any. */
export function getToolCommand({tools}, event) {
  if (tools.name === "pan" || event.target !== getElement("canvas") || event.ctrlKey || event.metaKey) return undefined;
  if (event.key in ARROWS) return {isRepeatable: true, run: () => tools.moveCursor(...ARROWS[event.key], event.shiftKey)};
  return ["Enter", " "].includes(event.key) ? {run: () => tools.toggleDrawing()} : undefined;
}
