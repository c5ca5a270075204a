// Values derived from an agent's settings and counters.

import { buildLink } from "./url-state.js";

export function getActions({ settings: { actions } }) {
  return Array.isArray(actions) ? actions : [...Array(actions).keys()];
}

export function countPairs({ states, settings: { actions } }) {
  return states * (actions.length ?? actions);
}

export function getTriedFraction(agent) {
  return agent.states ? agent.pairs_tried / countPairs(agent) : 0;
}

/** Returns the id prefix of the agent's experiment: its `experiment` label, or else the id up to the first colon. */
export function getExperimentPrefix({ id, settings }) {
  const labelled = `${settings?.labels.experiment}:`;
  return id.startsWith(labelled) ? labelled : id.slice(0, id.indexOf(":") + 1);
}

/** Returns the `bins` and `tilings` in use. The setting `bins` can also be "auto" or "none". */
export function getBinning({ settings }) {
  return typeof settings.bins === "string"
    ? { bins: settings.fitted_bins, tilings: settings.fitted_tilings }
    : { bins: settings.bins, tilings: settings.tilings };
}

export function isTiled(agent) {
  return getBinning(agent).tilings > 1;
}

/** Whether each plan replaces all of the agent's rows. */
export function isRebuiltByPlans({ settings }) {
  return settings.algorithm === "dyna_q" || settings.bins === "auto";
}

/** Whether the Q-values alone do not determine the agent's policy. */
export function hasMixedPolicy({ settings }) {
  return ["wolf_phc", "minimax_q"].includes(settings.algorithm) || settings.policy === "softmax";
}

/**
 * A sweep stores a varied schedule or list as a JSON label. This replaces that text with the setting's value,
 * unless a label such as `player_1.alpha` overrides the setting for this player.
 */
export function getLabels(settings) {
  const { labels } = settings;
  const isJsonCopy = (name, value) =>
    Object.hasOwn(settings, name) && !Object.hasOwn(labels, `${labels.player}.${name}`) && /^[[{]/.test(value);
  const entries = Object.entries(labels);
  return Object.fromEntries(entries.map(([name, value]) => [name, isJsonCopy(name, value) ? settings[name] : value]));
}

export function getAgentLink(id) {
  return buildLink(`agents/${id}`);
}
