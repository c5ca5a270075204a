// The colour scale of Q-values: teal for high and coral for low. values.css defines the colours.

import { getActions } from "./agent-info.js";
import { html } from "./dom.js";
import { formatNumber } from "./format.js";
import { toJson } from "./json.js";

/** Returns "masked", "untried" (never updated or set) or "known". Only known values are coloured. */
export function getValueStatus(row, action) {
  if (row.mask?.[action] === false) return "masked";
  return row.visits[action] || row.preset ? "known" : "untried";
}

/** The indices of all the actions that tie with the row's `best`. */
export function getBestActions(row, agent) {
  const best = toJson(row.best);
  const first = getActions(agent).findIndex((action) => toJson(action) === best);
  const isCandidate = (action) => (row.candidates ?? row.mask)?.[action] !== false;
  return [...row.q.keys()].filter((action) => row.q[action] === row.q[first] && isCandidate(action));
}

export function isKnown(row) {
  return row.q.some((_, action) => getValueStatus(row, action) === "known");
}

export function getKnownValues(rows) {
  return rows.flatMap((row) => row.q.filter((_, action) => getValueStatus(row, action) === "known"));
}

/** The scale's midpoint is zero if the values have both signs, and their median otherwise. */
export function computeScale(unsorted) {
  if (!unsorted.length) return { low: 0, middle: 0, high: 0 };
  const values = unsorted.toSorted((left, right) => left - right);
  const [low, median, high] = [values[0], values[values.length >> 1], values.at(-1)];
  if (low === high) return { low: -Math.abs(low), middle: 0, high: Math.abs(high) };
  return { low, middle: low < 0 && high > 0 ? 0 : median, high };
}

export function applyHeatColour(element, row, action, { low, middle, high }) {
  const kind = getValueStatus(row, action);
  element.classList.add("value", kind);
  if (kind !== "known") return element;
  const offset = row.q[action] - middle;
  const fraction = offset && Math.min(1, offset / ((offset > 0 ? high : low) - middle));
  element.classList.add(offset > 0 ? "good" : "bad");
  element.style.setProperty("--strength", (fraction ** 0.7).toFixed(2)); // the exponent makes small values visible
  return element;
}

export function renderLegend({ low, high }) {
  return html("span", { class: "legend" }, formatNumber(low), html("i"), formatNumber(high));
}
