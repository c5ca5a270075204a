// The measures in a history. A point's value is a mean over the increase of the counter `over` since the last point.

import { pluralize, formatNumber, formatSmallPercent } from "./format.js";
import { sum, weightedMean } from "./statistics.js";

export const MEASURES = {
  Return: { field: "mean_return", over: "episodes", format: formatNumber },
  "Reward rate": { field: "reward_rate", over: "duration", format: formatNumber },
  "Reward per step": { field: "mean_reward", over: "steps", format: formatNumber },
  "TD error": { field: "mean_abs_td_error", over: "steps", format: formatNumber },
  "Policy changes": { field: "policy_changes", over: "steps", format: formatSmallPercent },
  Epsilon: { field: "epsilon", over: "steps", format: formatNumber },
};

const MIN_WINDOW_SIZE = 100;
const WINDOW_FRACTION = 0.1;

/** Transposes history `points` to the columnar format of /v1/curves. */
export function toCurve(points) {
  const fields = ["steps", "episodes", "duration", ...Object.values(MEASURES).map(({ field }) => field)];
  return Object.fromEntries(fields.map((field) => [field, points.map((point) => point[field])]));
}

/** Returns the first measure that has data. A continuing task has no returns, so it gets the reward rate. */
export function getDefaultMeasure(curves, objective) {
  const candidates = ["Return", "Reward rate", "Reward per step"].slice(objective === "average_reward" ? 1 : 0);
  const isKnown = (name) => curves.some((curve) => curve[MEASURES[name].field].some((value) => value !== null));
  return candidates.find(isKnown) ?? candidates[0];
}

/** Returns the points of `curve` at which `measure` is not null, with their weights. */
function getSeries(curve, measure) {
  const { field, over } = MEASURES[measure];
  const known = [...curve.steps.keys()].filter((index) => curve[field][index] !== null);
  return {
    steps: known.map((index) => curve.steps[index]),
    values: known.map((index) => curve[field][index]),
    weights: known.map((index) => curve[over][index] - (curve[over][index - 1] ?? 0)),
  };
}

/** As `getSeries`, but a last point that covers only part of an interval is merged into the previous point. */
export function getChartSeries(curve, measure) {
  const series = getSeries(curve, measure);
  const { steps, values, weights } = series;
  const isPartial = steps.at(-1) === curve.steps.at(-1) && curve.steps.at(-1) - curve.steps.at(-2) < curve.steps[0];
  if (!isPartial || steps.length < 2 || measure === "Epsilon") return series;
  const lastWeights = weights.splice(-2);
  values.push(weightedMean(values.splice(-2), lastWeights));
  weights.push(sum(lastWeights));
  steps.splice(-2, 1);
  return series;
}

/** Returns the mean of `measure` over the last tenth of the run, or over a larger fraction of a short run. */
export function getRecentMean(curve, measure) {
  const { values, weights } = getSeries(curve, measure);
  if (measure === "Epsilon" || !values.length)
    return { value: values.at(-1) ?? null, windowLabel: values.length ? "latest" : "" };
  const unit = MEASURES[measure].over === "episodes" ? "episode" : "step";
  const counter = curve[`${unit}s`];
  const total = counter.at(-1);
  const windowSize = Math.max(Math.min(MIN_WINDOW_SIZE, total / 2), total * WINDOW_FRACTION);
  const start = counter.findLastIndex((count) => total - count >= windowSize);
  const pointCount = curve[MEASURES[measure].field].slice(start + 1).filter((value) => value !== null).length;
  const value = pointCount ? weightedMean(values.slice(-pointCount), weights.slice(-pointCount)) : null;
  return { value, windowLabel: `mean of the last ${pluralize(total - (counter[start] ?? 0), unit)}` };
}

/** Returns the index of the interval that contains `step`, or -1 if `step` is after the last interval. */
export function findStepIndex(steps, step) {
  return steps.findIndex((end) => end >= step);
}
