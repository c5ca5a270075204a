// The grid world, with the player's Q-values and position.

import { svg } from "../shared/dom.js";
import { toJson } from "../shared/json.js";
import { renderBoard, renderAtCell, renderPlainTile, renderValueTile } from "../shared/tiles.js";

const SPECIAL_CELLS = { "#": "wall", X: "pit", G: "goal" };

export function getRewardScale(task) {
  const rewards = getOutcomes(task).map(([, , reward]) => reward);
  return { low: Math.min(...rewards), middle: 0, high: Math.max(...rewards) };
}

export function renderPlaygroundBoard(player, maxWidth) {
  const { task, state } = player.environment;
  const scale = getRewardScale(task);

  function renderTile(cell, symbol) {
    if (symbol in SPECIAL_CELLS) return renderSpecialCell(cell, SPECIAL_CELLS[symbol], task);
    const row = player.getRow(cell);
    const best = [...row.q.keys()].filter((action) => row.q[action] === Math.max(...row.q));
    const drawn = renderValueTile(cell, row, task.actions, best, scale);
    if (toJson(player.lastUpdate?.state) === toJson(cell)) {
      drawn.children[task.actions.indexOf(player.lastUpdate.action)].classList.add("updated");
    }
    return drawn;
  }

  const tiles = task.picture.flatMap((line, row) =>
    [...line].map((symbol, column) => renderTile([row, column], symbol)),
  );
  const agentMarker = renderAtCell(state, "agent-marker", svg("circle", { r: 10 }));
  return renderBoard(task.picture.length, task.picture[0].length, maxWidth, ...tiles, agentMarker);
}

function renderSpecialCell(cell, name, task) {
  const outcome = getOutcomes(task).find(([, state]) => toJson(state) === toJson(cell));
  if (!outcome) return renderPlainTile(cell, name);
  const [, , reward] = outcome;
  const rewardText = svg("text", { y: -6, class: "reward" }, `${reward > 0 ? "+" : "−"}${Math.abs(reward)}`);
  return renderPlainTile(cell, name, rewardText, svg("text", { y: 22 }, name));
}

function getOutcomes(task) {
  return task.transitions.flatMap(([, byAction]) => Object.values(byAction).flat());
}
