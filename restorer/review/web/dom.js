// DOM and text helpers. Text enters the page through textContent only, never as markup.

export const getElement = id => document.getElementById(id);

export function createElement(tagName, properties = {}, ...children) {
  const element = Object.assign(document.createElement(tagName), properties);
  element.append(...children);
  return element;
}

/** Set text only if it differs, since a live region announces every assignment. */
export function setText(id, text) {
  const element = getElement(id);
  if (element.textContent !== text) element.textContent = text;
}

export const clamp = (value, min, max) => Math.min(Math.max(value, min), max);

export const formatInteger = value => value.toLocaleString("en");

export const formatCount = (count, noun) => `${formatInteger(count)} ${noun}${count === 1 ? "" : "s"}`;

export const formatPercent = fraction =>
  `${(100 * fraction).toLocaleString("en", {maximumSignificantDigits: 2})}%`;

/** Split a relative path into its directory, with the trailing slash, and its file name. */
export function splitPath(path) {
  const index = path.lastIndexOf("/") + 1;
  return [path.slice(0, index), path.slice(index)];
}

/** Left-to-right text for a box that has `direction: rtl` to put its ellipsis at the start. */
export const createIsolatedText = text => createElement("bdi", {dir: "ltr"}, text);

const TOAST_TIMEOUT_MS = 3500;
let toastTimer;

/** Show and announce `message`. An error stays four times as long. */
export function showToast(message, isError = false) {
  const toast = getElement("toast");
  toast.textContent = message;
  toast.classList.toggle("error", isError);
  clearTimeout(toastTimer);
  toastTimer = setTimeout(() => toast.replaceChildren(), TOAST_TIMEOUT_MS * (isError ? 4 : 1));
}
