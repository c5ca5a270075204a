// A grid of tiles, each split into a triangle for each of four actions.

import { svg } from "./dom.js";
import { formatCompact, formatNumber, formatPercent } from "./format.js";
import { isKnown, applyHeatColour } from "./colour-scale.js";
import { toJson } from "./json.js";

const TILE_SIZE = 100;
const MAX_TILE_PX = 150;
const MAX_BOARD_HEIGHT_PX = 620;
// The smallest tile on which each amount of detail is legible: four values, the best value, or only an arrow.
const MIN_TILE_PX_BY_DETAIL = { "every-value": 116, "best-value": 44, "arrow-only": 0 };

// Relative to the tile's centre: a triangle's outer corners, its label's position, and its arrow's rotation.
const SIDES = {
  up: { corners: "-47,-47 47,-47", x: 0, y: -31, degrees: 0 },
  right: { corners: "47,-47 47,47", x: 29, y: 0, degrees: 90 },
  down: { corners: "47,47 -47,47", x: 0, y: 31, degrees: 180 },
  left: { corners: "-47,47 -47,-47", x: -29, y: 0, degrees: 270 },
};

/** `maxWidth` is in pixels. */
export function renderBoard(rows, columns, maxWidth, ...children) {
  const side = Math.min(MAX_TILE_PX, maxWidth / columns, MAX_BOARD_HEIGHT_PX / rows);
  const detail = Object.keys(MIN_TILE_PX_BY_DETAIL).find((name) => side >= MIN_TILE_PX_BY_DETAIL[name]);
  const viewBox = `${-TILE_SIZE / 2} ${-TILE_SIZE / 2} ${columns * TILE_SIZE} ${rows * TILE_SIZE}`;
  const size = { viewBox, width: columns * side, height: rows * side };
  return svg(
    "svg",
    { class: `board ${detail}`, role: "img", "aria-label": "Q-values on a grid", ...size },
    ...children,
  );
}

export function renderAtCell([row, column], style, ...children) {
  return svg("g", { class: style, transform: `translate(${column * TILE_SIZE} ${row * TILE_SIZE})` }, ...children);
}

/** A tile with no values, such as a wall. */
export function renderPlainTile(cell, style, ...children) {
  return renderAtCell(cell, style, svg("rect", { x: -47, y: -47, width: 94, height: 94, rx: 6 }), ...children);
}

/** `directions` names the side of each action, and `best` lists the indices of the actions that tie for best. */
export function renderValueTile(cell, row, directions, best, scale) {
  const triangles = directions.map((direction, action) =>
    applyHeatColour(renderTriangle(row, action, direction), row, action, scale),
  );
  // A frame in the card's colour rounds the corners, and is cheaper to paint than a clip.
  const frame = svg("rect", { class: "frame", x: -49, y: -49, width: 98, height: 98, rx: 8 });
  const tile = renderAtCell(cell, "tile", ...triangles, frame);
  if (!isKnown(row)) return tile;
  if (best.length === 1) triangles[best[0]].classList.add("best");
  const value = svg("text", { class: "state-value", y: 27 }, formatTileValue(row.q[best[0]]));
  tile.append(renderArrows(best.map((action) => directions[action])), value);
  return tile;
}

function renderTriangle(row, action, direction) {
  const { corners, x, y } = SIDES[direction];
  const q = row.q[action];
  const probability = row.probabilities && formatPercent(row.probabilities[action]);
  const summary = `${toJson(row.state)} ${direction}: Q = ${formatNumber(q)}, visits = ${row.visits[action]}`;
  const title = svg("title", probability ? `${summary}, probability = ${probability}` : summary);
  const group = svg("g", title, svg("polygon", { points: `0,0 ${corners}` }));
  group.append(svg("text", { x, y: probability ? y - 5 : y }, formatTileValue(q)));
  if (probability) group.append(svg("text", { x, y: y + 6, class: "probability" }, probability));
  return group;
}

/** Drops significant digits until `q` fits in five characters. */
function formatTileValue(q) {
  const format = Math.abs(q) >= 1e3 && Math.abs(q) < 1e15 ? formatCompact : formatNumber;
  const texts = [3, 2, 1].map((digits) => format(Number(q.toPrecision(digits))));
  return texts.find((text) => text.length <= 5) ?? texts.at(-1);
}

/** One bold arrow for a clear choice, and a faint one for each action in a tie. */
function renderArrows(directions) {
  const isTie = directions.length > 1;
  const d = isTie ? "M0 0V-6.5M-2 -4.5L0 -6.5L2 -4.5" : "M0 4V-4M-3.5 -.5L0 -4L3.5 -.5";
  const headings = directions.map((direction) => svg("path", { d, transform: `rotate(${SIDES[direction].degrees})` }));
  return svg("g", { class: isTie ? "arrow tie" : "arrow" }, svg("circle", { r: 9 }), ...headings);
}
