// The two heat maps of a slice of an agent's state space: best actions, and their values.

import { getActions } from "../shared/agent-info.js";
import { COLOURS, renderSwatch } from "../shared/chart.js";
import { html } from "../shared/dom.js";
import { formatLabel, formatNumber, formatPercent, pluralize, truncateText } from "../shared/format.js";
import { getBestActions, isKnown, renderLegend, applyHeatColour, computeScale } from "../shared/colour-scale.js";

const ACTION_COLOURS = [2, 3, 5, 6, 4, 8, 9, 10, 11].map((index) => COLOURS[index]); // not teal, coral or grey
const MAX_LISTED_ACTIONS = 8;
const TIE_COLOUR = "var(--tie)";

export function renderMaps(agent, { xDimension, yDimension, points, rows, visitCounts }) {
  const actions = getActions(agent).map(formatLabel);
  const cells = rows.map((row, index) => {
    const locationText = points[index]
      .slice(0, 2)
      .map(({ name, sample }) => `${name} ${sample.name}`)
      .join(", ");
    if (!row || !isKnown(row)) return { title: `${locationText}: not visited` };
    const best = getBestActions(row, agent);
    const [choice, colour, rank] =
      best.length > 1
        ? ["a tie", TIE_COLOUR, actions.length]
        : [actions[best[0]], getActionColour(best[0], actions.length), best[0]];
    const title = `${locationText}: ${choice}, Q = ${formatNumber(row.q[best[0]])}${formatProbabilities(row, actions)}`;
    return { row, action: best[0], rank, choice, colour, title };
  });
  const known = cells.filter(({ row }) => row);
  const { low, high } = computeScale(known.map(({ row, action }) => row.q[action]));
  const scale = { low, middle: (low + high) / 2, high }; // uses the whole colour range, whatever the signs
  const choices = new Map(
    known.toSorted((first, second) => first.rank - second.rank).map(({ choice, colour }) => [choice, colour]),
  );
  const key = [...choices].map(([choice, colour]) => html("span", renderSwatch(colour), truncateText(choice, 40)));

  const maxVisitCount = Math.max(...visitCounts);
  const renderActionCell = ({ title, colour }, index) => {
    const cell = html("i", colour ? { title, style: `--heat: ${colour}` } : { title });
    return visitCounts[index] ? markVisits(cell, visitCounts[index], maxVisitCount) : cell;
  };
  const renderValueCell = ({ title, row, action }) =>
    row ? applyHeatColour(html("i", { title }), row, action, scale) : html("i", { title });
  return [
    renderFigure("Best action", xDimension, yDimension, cells.map(renderActionCell), key),
    renderFigure("Value", xDimension, yDimension, cells.map(renderValueCell), [renderLegend(scale)]),
  ];
}

/** Adds a dot, whose size grows with the logarithm of `visitCount`. */
function markVisits(cell, visitCount, maxVisitCount) {
  cell.classList.add("visited");
  cell.style.setProperty("--density", (Math.log1p(visitCount) / Math.log1p(maxVisitCount)).toFixed(2));
  cell.title += `\n${pluralize(visitCount, "recent step")}`;
  return cell;
}

/** Lists the most probable actions of a mixed policy, one on each line. */
function formatProbabilities({ probabilities = [] }, actions) {
  const ranked = [...probabilities.entries()].sort(([, left], [, right]) => right - left).slice(0, MAX_LISTED_ACTIONS);
  return ranked.map(([action, probability]) => `\n${actions[action]}: ${formatPercent(probability)}`).join("");
}

/** A large action set is usually ordinal, such as prices, so it gets a sequential palette. */
function getActionColour(action, actionCount) {
  const fraction = action / (actionCount - 1);
  return actionCount <= ACTION_COLOURS.length
    ? ACTION_COLOURS[action]
    : `oklch(${0.45 + 0.43 * fraction} 0.14 ${290 - 190 * fraction})`;
}

function renderFigure(title, xDimension, yDimension, cells, key) {
  const renderAxis = (style, { name, samples }) =>
    html("div", { class: style }, html("span", samples[0].name), html("b", name), html("span", samples.at(-1).name));
  const shape = `--columns: ${xDimension.samples.length}; --rows: ${yDimension.samples.length}`;
  const image = html("div", { class: "cells", role: "img", "aria-label": `${title} by state`, style: shape }, ...cells);
  const caption = html("figcaption", html("h3", title), ...key);
  return html(
    "figure",
    { class: "map" },
    caption,
    renderAxis("up", yDimension),
    image,
    renderAxis("across", xDimension),
  );
}
