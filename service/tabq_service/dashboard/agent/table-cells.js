// Rendering of table rows: a heat map of many states, or all actions of one state.

import { getActions, isTiled } from "../shared/agent-info.js";
import { elideCommonWords } from "../shared/elision.js";
import { html } from "../shared/dom.js";
import {
  formatCompact,
  formatCount,
  formatLabel,
  formatNumber,
  formatPercent,
  truncateText,
} from "../shared/format.js";
import { getBestActions, isKnown, applyHeatColour, getValueStatus } from "../shared/colour-scale.js";
import { isObject, toJson } from "../shared/json.js";

const MAX_STATE_LENGTH = 48;
const MAX_ACTION_LENGTH = 14;
const MAX_CELL_LENGTH = 160;

/** `shown` lists the indices of the actions that get a column. */
export function renderHeatMap(agent, rows, shown, scale) {
  const actions = getActions(agent).map(formatLabel);
  const names = elideCommonWords(actions, MAX_ACTION_LENGTH);
  const renderActionCell = (tag, action) =>
    html(tag, { title: actions[action] }, truncateText(names[action], MAX_CELL_LENGTH));
  const states = renderStateNames(rows.map((row) => row.state));

  function renderRow(row, index) {
    const best = getBestActions(row, agent);
    const state = html("button", { "data-state": toJson(row.state), title: "Show its whole row" }, ...states[index]);
    const values = shown.map((action) => renderValueCell("td", row, action, best, scale));
    const choice =
      best.length > 1
        ? html("td", { class: "muted" }, `${formatCount(best.length)} tie`)
        : renderActionCell("td", best[0]);
    return html("tr", html("th", { scope: "row" }, state), ...values, choice);
  }

  const first = html("th", isTiled(agent) ? "Tile" : "State");
  const head = html("tr", first, ...shown.map((action) => renderActionCell("th", action)), html("th", "Best"));
  const attributes = { class: "heat", "aria-label": "Q-values", style: `--actions: ${shown.length}` };
  return html("table", attributes, html("thead", head), html("tbody", ...rows.map(renderRow)));
}

export function renderRowDetail(agent, row, scale) {
  const best = getBestActions(row, agent);
  const renderEntry = (name, action) =>
    html("div", html("dt", formatLabel(name)), renderValueCell("dd", row, action, best, scale));
  return html(
    "div",
    { class: "row-detail" },
    html("h3", toJson(row.state)),
    html("dl", { class: "heat" }, ...getActions(agent).map(renderEntry)),
  );
}

/** Returns the children of each state's cell. Long states are reduced to the part that differs. */
function renderStateNames(states) {
  const keys = states.map(toJson);
  if (!states.every(isObject))
    return elideCommonWords(keys, MAX_STATE_LENGTH).map((text) => [truncateText(text, MAX_CELL_LENGTH)]);
  const allFit = states.length === 1 || keys.every((key) => key.length <= MAX_STATE_LENGTH);
  const isDistinct = ([name, value]) => states.some((otherState) => toJson(otherState[name]) !== toJson(value));
  const renderField = ([name, value]) =>
    html("span", html("small", name), " ", truncateText(formatLabel(value), MAX_CELL_LENGTH));
  return states.map((state) => {
    const shown = Object.entries(state).filter((entry) => allFit || isDistinct(entry));
    return [...shown.map(renderField), ...(shown.length < Object.keys(state).length ? ["…"] : [])];
  });
}

function renderValueCell(tag, row, action, best, scale) {
  const [q, visits, probability] = [row.q[action], row.visits[action], row.probabilities?.[action]];
  const kind = getValueStatus(row, action);
  const isBest = best.length === 1 && best[0] === action && isKnown(row);
  const annotation = html("small", kind === "known" ? `×${formatCompact(visits)}` : kind);
  const cell = html(
    tag,
    { class: isBest ? "best" : "", title: `Q = ${q}, visits = ${formatCount(visits)}` },
    html("span", formatNumber(q), annotation),
  );
  if (probability !== undefined)
    cell.append(
      html("span", { class: "probability" }, html("progress", { value: probability }), formatPercent(probability)),
    );
  return applyHeatColour(cell, row, action, scale);
}
