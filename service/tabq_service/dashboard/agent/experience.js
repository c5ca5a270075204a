// The states that an agent has visited, from its stored transitions.

import { getAgentPath, getJson } from "../shared/api.js";

const MAX_TRANSITIONS = 5000;

/** Returns the raw state of each of the agent's latest transitions. A cursor of this route is a step number. */
export async function loadVisitedStates({ id, steps, experience }) {
  const limit = Math.min(experience, MAX_TRANSITIONS);
  if (!limit) return [];
  return (await getJson(`${getAgentPath(id)}/experience`, { cursor: steps - limit, limit })).columns.state;
}

/** Returns how many of `states` are in each cell of a slice, in the order of its cells: by row, from the top. */
export function countVisits(states, { xDimension, yDimension, fixed }) {
  const [width, height] = [xDimension.samples.length, yDimension.samples.length];
  const counts = Array(width * height).fill(0);
  for (const state of states) {
    if (!fixed.every(({ isNear, sample }) => isNear(state, sample))) continue;
    const [x, y] = [xDimension.findSampleIndex(state), yDimension.findSampleIndex(state)];
    if (x >= 0 && y >= 0) counts[(height - 1 - y) * width + x] += 1;
  }
  return counts;
}
