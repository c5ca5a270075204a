// Rows for raw observations. Only `act` maps an observation to its bins, and averages its tiles.

import { getActions, hasMixedPolicy } from "../shared/agent-info.js";
import { sendRequest } from "../shared/api.js";

/** Returns a row for each of `observations`. An invalid one throws an Error with `status` 422. */
export async function readObservations(agent, observations) {
  // The probabilities of a greedy choice identify the best actions, and those of a uniform choice the mask.
  const policies = [{ greedy: true }, { epsilon: 1 }, ...(hasMixedPolicy(agent) ? [{}] : [])];
  const calls = observations.flatMap((state) =>
    policies.map((policy) => ({ agent: agent.id, act: { state, probabilities: true, ...policy } })),
  );
  const { results } = await sendRequest("POST", "/v1/calls", { calls });
  const error = results.find((result) => result.error)?.error;
  if (error) throw Object.assign(new Error(error.detail), { status: error.status });
  const { initial_q: initialQ, algorithm } = agent.settings;
  return observations.map((state, index) => {
    const [greedy, uniform, mixed] = results.slice(index * policies.length, (index + 1) * policies.length);
    const { q, visits } = greedy;
    // Not the reply's `action`, which is a random draw if the greedy policy is mixed.
    const best = getActions(agent)[greedy.probabilities.indexOf(Math.max(...greedy.probabilities))];
    const [candidates, mask] = [greedy, uniform].map(({ probabilities }) => probabilities.map(Boolean));
    const isChanged = (value, action) => Math.abs(value - (initialQ[action] ?? initialQ)) > 1e-12 * Math.abs(value);
    // A plan also gives values to the unvisited actions of a visited state.
    const preset = (algorithm === "dyna_q" || !visits.some(Boolean)) && q.some(isChanged);
    return { state, q, visits, best, candidates, mask, preset, probabilities: mixed?.probabilities };
  });
}
