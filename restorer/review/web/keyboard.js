// Binds commands to keys and buttons, and lists them in the help dialog.

import {createCommands, getToolCommand, setDrawer} from "commands";
import {createElement, getElement} from "dom";

const KEY_SYMBOLS = {ArrowLeft: "←", ArrowRight: "→", ArrowUp: "↑", ArrowDown: "↓", Control: "Ctrl"};
const CONTROL_NAVIGATION_KEYS = /^(Arrow|Page|Home$|End$)/;
const BUTTONS_WITH_KEY_HINT = ["acceptScan", "rejectScan", "selectNextRepair", "toggleRepair"];

const formatKey = key =>
  key.split(/\+(?=.)/).map(part => KEY_SYMBOLS[part] ?? (part.length === 1 ? part.toUpperCase() : part)).join("+");

/** A key press in the notation of a command's `keys`, or null if it belongs to the browser. */
function getKeyName(event) {
  const isAltGraph = event.getModifierState("AltGraph");  // types [ and ] on many layouts
  if (event.altKey && !isAltGraph && !"[]".includes(event.key)) return null;
  let key = event.key.length === 1 ? event.key.toLowerCase() : event.key;
  // On a non-Latin layout, a letter key stands for the Latin letter at its position.
  if (/^[^\0-\u024f]$/u.test(key) && event.code.startsWith("Key")) key = event.code.at(-1).toLowerCase();
  const hasShift = event.shiftKey && /^[a-zA-Z]/.test(key);  // other characters may need Shift to be typed
  return `${(event.ctrlKey || event.metaKey) && !isAltGraph ? "Control+" : ""}${hasShift ? "Shift+" : ""}${key}`;
}

function renderHelp(groups) {
  const createEntry = ({keys, keyLabel, label}) => [
    createElement("dt", {}, ...(keyLabel ? [keyLabel] : keys.map(formatKey)).map(key => createElement("kbd", {}, key))),
    createElement("dd", {}, label),
  ];
  for (const [title, commands] of groups) {
    const entries = commands.filter(command => command.keys).flatMap(createEntry);
    if (!entries.length) continue;
    getElement("help-groups").append(
      createElement("section", {}, createElement("h3", {}, title), createElement("dl", {}, ...entries)));
  }
}

function handleTextFieldKey({list}, event) {
  const isFilter = event.target === getElement("name-filter");
  const leaves = event.key === "Escape" || (event.key === "Enter" && !event.shiftKey) || (isFilter && event.key === "ArrowDown");
  if (!leaves || event.isComposing) return;
  event.preventDefault();
  if (isFilter && event.key === "Escape") {
    event.target.value = "";
    list.applyFilters();
  }
  if (event.key === "ArrowDown") return getElement("scan-list").focus();
  setDrawer(isFilter ? "sidebar" : "panel", false);
}

function handleEscape({tools, workspace, list}) {
  const openDrawers = ["sidebar", "panel"].filter(name =>
    document.body.classList.contains(`${name}-open`) && getElement(`${name}-button`).checkVisibility());
  if (tools.isDrawing) tools.cancelShape();
  else if (tools.name !== "pan") tools.select("pan");
  else if (openDrawers.length) openDrawers.forEach(name => setDrawer(name, false));
  else if (workspace.annotations.selected) workspace.annotations.selectedIndex = -1;
  else {
    getElement("name-filter").value = "";
    list.applyFilters();
  }
}

export function bindCommands(app) {
  const isAvailable = ([, command]) => app.backend.isEditable || !command.isEdit;
  const groups = Object.entries(createCommands(app)).map(([title, group]) => [title, Object.entries(group).filter(isAvailable)]);
  const commandsByName = new Map(groups.flatMap(([, entries]) => entries));
  const commandsByKey = new Map([...commandsByName.values()].flatMap(command => (command.keys ?? []).map(key => [key, command])));
  commandsByKey.set("Escape", {run: () => handleEscape(app)});
  renderHelp(groups.map(([title, entries]) => [title, entries.map(([, command]) => command)]));

  async function runCommand(command, event) {
    await command.run(event);
    app.render();
  }

  for (const button of document.querySelectorAll("[data-command]")) {
    const name = button.dataset.command, command = commandsByName.get(name), key = command?.keys?.[0];
    if (!command) continue;
    button.onclick = event => runCommand(command, event);
    button.title = key ? `${command.label} (${formatKey(key)})` : command.label;
    if (key) button.ariaKeyShortcuts = key;
    if (BUTTONS_WITH_KEY_HINT.includes(name)) button.append(createElement("kbd", {ariaHidden: true}, formatKey(key)));
  }
  getElement("repair-enabled").onchange = event => runCommand(commandsByName.get("toggleRepairSetting"), event);

  // A menu that was opened with the pointer gives the arrow keys back once it is used.
  for (const select of document.querySelectorAll("select")) {
    let isPointerDriven = false;
    select.onpointerdown = () => isPointerDriven = true;
    select.onblur = () => isPointerDriven = false;
    select.addEventListener("change", () => isPointerDriven && getElement("canvas").focus());
  }

  document.onkeydown = event => {
    if (getElement("help").open) return;
    if (event.target.matches("textarea, [type=search]")) return handleTextFieldKey(app, event);
    if (event.target.matches("select, [type=range]") && CONTROL_NAVIGATION_KEYS.test(event.key)) return;
    const keyName = getKeyName(event);
    if (!keyName || (/^(Shift\+)?\S$/.test(keyName) && !getElement("character-shortcuts").checked)) return;
    const command = getToolCommand(app, event) ?? commandsByKey.get(keyName);
    if (!command) return;
    event.preventDefault();
    // A held key must not accept scans that nobody has seen.
    if (!event.repeat || command.isRepeatable) runCommand(command, event);
  };
}
