// Grouping of an experiment's runs. A parameter is a label, a setting or the id prefix.

import { getLabels } from "../shared/agent-info.js";
import { compareValues, formatSetting } from "../shared/format.js";
import { toJson } from "../shared/json.js";

// These describe the environment, and usually follow from other labels, such as those of a sweep's `env_grid`.
const DERIVED_LABELS = ["columns", "directions", "setup"];
const SEED_IN_ID = /(^|[-_.:])seed[-_.]?\d+/i;

export function toRun({ id, steps, curve, settings }) {
  // The fitted settings are results, which differ between replicates.
  const { labels, scores, fitted_bins, fitted_tilings, ...otherSettings } = settings;
  const parameters = { ...otherSettings, ...getLabels(settings) };
  if (!labels.experiment) parameters.prefix ??= getRunPrefix(id);
  return { id, steps, curve, labels, scores, parameters };
}

/** Returns the part of `id` that replicates share: all but its seed, or else all but its last segment. */
function getRunPrefix(id) {
  return SEED_IN_ID.test(id) ? id.replace(SEED_IN_ID, "") : id.slice(0, Math.max(0, id.lastIndexOf(":")));
}

/** Returns the names of the parameters in which `runs` differ, labels first. */
export function findVaryingParameters(runs) {
  const names = new Set([
    ...runs.flatMap((run) => Object.keys(run.labels)),
    ...runs.flatMap((run) => Object.keys(run.parameters)),
  ]);
  return [...names].filter((name) => countGroups(runs, [name]) > 1);
}

/** Returns the varying labels, and each other parameter that splits a group, so that only replicates are averaged. */
export function getDefaultGrouping(runs, varying) {
  const isLabel = (name) => runs.some((run) => Object.hasOwn(run.labels, name)) && !DERIVED_LABELS.includes(name);
  const candidates = varying.filter((name) => name !== "seed");
  const groupBy = candidates.filter(isLabel);
  for (const name of candidates.filter((item) => !isLabel(item))) {
    const splitGroups = groupRuns(runs, groupBy).filter((group) => countGroups(group.runs, [name]) > 1);
    if (!splitGroups.every((group) => isDrawnPerRun(group.runs, name))) groupBy.push(name);
  }
  return groupBy;
}

/** Whether `runs` are of one sweep, and each has its own value of the setting `name`, as when it is drawn at random. */
function isDrawnPerRun(runs, name) {
  return runs[0].labels.setup && countGroups(runs, ["setup"]) === 1 && countGroups(runs, [name]) === runs.length;
}

/** Returns `{key, name, parameters, runs}` for each group, sorted by the parameters in `groupBy`. */
export function groupRuns(runs, groupBy) {
  const groups = [...Map.groupBy(runs, (run) => getGroupKey(run, groupBy))].map(([key, members]) => {
    const [{ parameters }] = members;
    const descriptions = groupBy.map((name) => `${name} ${formatParameter(parameters[name])}`);
    return { key, name: descriptions.join(", ") || "All runs", parameters, runs: members };
  });
  const compareBy = (name, left, right) => compareValues(left.parameters[name] ?? null, right.parameters[name] ?? null);
  return groups.sort((left, right) => groupBy.map((name) => compareBy(name, left, right)).find(Boolean) ?? 0);
}

export function formatParameter(value) {
  return value == null ? "none" : formatSetting(value);
}

/** The key is an item of a list in the URL, so it is never empty and has no comma. */
function getGroupKey(run, groupBy) {
  const values = groupBy.map((name) => toJson(run.parameters[name] ?? null));
  return values.join("_").replaceAll(",", "%2C") || "all";
}

function countGroups(runs, groupBy) {
  return new Set(runs.map((run) => getGroupKey(run, groupBy))).size;
}
