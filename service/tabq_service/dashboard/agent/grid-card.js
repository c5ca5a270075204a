// The grid view of an agent whose states are cells. The layout comes from its labels or from the user.

import { bindSelect, getParam, setParams } from "../shared/url-state.js";
import { getActions, getBinning } from "../shared/agent-info.js";
import { cloneTemplate, html, updateChildren } from "../shared/dom.js";
import { getBestActions, getKnownValues, computeScale } from "../shared/colour-scale.js";
import { renderBoard, renderPlainTile, renderValueTile } from "../shared/tiles.js";

const MAX_SIDE_CELLS = 32;
const AXES = {
  "[row, column]": ([row, column]) => [row, column],
  "[x, y], y down": ([x, y]) => [y, x],
  "[x, y], y up": ([x, y]) => [-y, x],
};
const ORDERS = ["up, right, down, left", "left, down, right, up", "up, down, left, right", "left, right, up, down"];
const UNKNOWN_ORDER = "unknown";
const SYNONYMS = {
  up: ["up", "u", "north", "n"],
  right: ["right", "r", "east", "e"],
  down: ["down", "d", "south", "s"],
  left: ["left", "l", "west", "w"],
};

export function createGridCard(signal) {
  const card = cloneTemplate("grid-card");
  let redraw = () => {};
  const chooseAxes = bindSelect(card.axes, "axes", () => redraw());
  const chooseOrder = bindSelect(card.order, "order", () => redraw());

  function draw(agent, rows) {
    redraw = () => draw(agent, rows);
    const { labels } = agent.settings;
    const actions = getActions(agent);
    const named = parseDirections(actions);
    const isNumbered = rows.every(({ state }) => Number.isInteger(state) && state >= 0 && state < MAX_SIDE_CELLS ** 2);
    const isPaired = rows.every(({ state }) => isPair(state));
    const mayBeDirections = actions.length === 4 && (named || actions.every(Number.isInteger));
    card.root.hidden = !(rows.length && !getBinning(agent).bins && mayBeDirections && (isNumbered || isPaired));
    if (card.root.hidden) return;
    card.columnsField.hidden = !isNumbered;
    card.axesField.hidden = isNumbered;
    card.orderField.hidden = Boolean(named);

    const labelled = parseDirections(String(labels.directions).split(/, ?/))?.join(", ") ?? UNKNOWN_ORDER;
    const directions = named ?? parseDirections(chooseOrder([...new Set([labelled, ...ORDERS])]).split(", "));
    const axes = chooseAxes(Object.keys(AXES), labels.axes in AXES ? labels.axes : undefined);
    card.assumption.hidden = isNumbered || !directions || axes === (getParam("axes") ?? labels.axes);
    const columns = parseInt(getParam("columns") ?? labels.columns);
    if (document.activeElement !== card.columns) card.columns.value = columns || "";
    if (isNumbered && !(columns > 0))
      return updateChildren(card.tiles, renderNote("If the states are cell numbers, enter the number of columns."));
    if (!directions)
      return updateChildren(card.tiles, renderNote("Under Actions, choose the directions of actions 0 to 3."));
    const getCell = isNumbered ? (state) => [Math.floor(state / columns), state % columns] : AXES[axes];
    const corners = isNumbered ? [0, columns - 1].map((column) => [0, column]) : [];
    updateChildren(card.tiles, renderGrid(agent, rows, getCell, corners, directions, card.tiles.clientWidth));
  }

  card.columns.addEventListener("input", () => {
    setParams({ columns: card.columns.value || null });
    redraw();
  });
  addEventListener("resize", () => redraw(), { signal });
  return { root: card.root, draw };
}

function isPair(state) {
  return Array.isArray(state) && state.length === 2 && state.every(Number.isSafeInteger);
}

function parseDirections(names) {
  const getDirection = (name) => Object.keys(SYNONYMS).find((key) => SYNONYMS[key].includes(name.toLowerCase?.()));
  const directions = names.map(getDirection);
  return directions.length === 4 && new Set(directions.filter(Boolean)).size === 4 ? directions : null;
}

/** `corners` are cells that the grid includes even if they have no state. */
function renderGrid(agent, rows, getCell, corners, directions, maxWidth) {
  const cells = rows.map((row) => getCell(row.state));
  const [[top, height], [left, width]] = [0, 1].map((axis) =>
    getExtent([...corners, ...cells].map((cell) => cell[axis])),
  );
  if (Math.max(height, width) > MAX_SIDE_CELLS)
    return renderNote(`A grid is drawn up to ${MAX_SIDE_CELLS} cells a side.`);
  const scale = computeScale(getKnownValues(rows));
  const rowsByIndex = new Map(cells.map(([y, x], index) => [(y - top) * width + x - left, rows[index]]));
  const renderTile = (_, index) => {
    const [cell, row] = [[Math.floor(index / width), index % width], rowsByIndex.get(index)];
    return row
      ? renderValueTile(cell, row, directions, getBestActions(row, agent), scale)
      : renderPlainTile(cell, "vacant");
  };
  return renderBoard(height, width, maxWidth, ...Array.from({ length: height * width }, renderTile));
}

function getExtent(values) {
  const min = Math.min(...values);
  return [min, Math.max(...values) - min + 1];
}

function renderNote(text) {
  return html("p", { class: "muted" }, text);
}
