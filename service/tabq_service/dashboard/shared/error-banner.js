// The error banner. It has a fixed position, so it causes no layout shift.

import { html, updateChildren } from "./dom.js";

const banner = document.getElementById("problem");
const errorsBySource = new Map();

/** Sets the error of `source`, or clears it if `message` is empty. */
export function reportError(source, message, annotation) {
  if (message) errorsBySource.set(source, [message, annotation]);
  else errorsBySource.delete(source);
  showLatestError();
}

export function clearErrors() {
  errorsBySource.clear();
  showLatestError();
}

function showLatestError() {
  const [message, annotation] = [...errorsBySource.values()].at(-1) ?? [];
  updateChildren(banner, html("span", message ?? ""), " ", html("strong", annotation ?? ""));
  banner.hidden = !message;
}
