// The mean curve of a group's runs, with a band.

import { pluralize } from "../shared/format.js";
import { getChartSeries, findStepIndex } from "../shared/measures.js";
import { getSmoothingRadius, smoothSeries } from "../shared/smoothing.js";
import { summarizeValues } from "../shared/statistics.js";

export const BANDS = {
  "95% interval": ({ mean, margin }) => [mean - margin, mean + margin],
  "Standard deviation": ({ mean, deviation }) => [mean - deviation, mean + deviation],
  "Least to most": ({ min, max }) => [min, max],
};

/** A run contributes up to its own last step. The curve ends where fewer than half of the runs remain. */
export function computeMeanCurve(runs, measure, smoothing, band) {
  const all = runs.flatMap(({ curve }) => {
    const { steps, values } = getChartSeries(curve, measure);
    return steps.length ? { steps: steps.with(-1, curve.steps.at(-1)), values } : []; // its last episode may be unfinished
  });
  const steps = all.toSorted((left, right) => left.steps.at(-1) - right.steps.at(-1))[all.length >> 1]?.steps ?? [];
  const aligned = all.map((series) => resampleSeries(series, steps));
  const summarizeByStep = (curves) => steps.map((_, index) => summarizeValues(curves.map((values) => values[index])));
  const raw = summarizeByStep(aligned);
  // Each run is smoothed first, so that the band is that of the curve that is drawn.
  const radius = getSmoothingRadius(smoothing, { values: raw.map(({ mean }) => mean) });
  const points = radius ? summarizeByStep(aligned.map((values) => smoothSeries({ values }, radius))) : raw;
  const limits = points.map((point) => (point.size > 1 ? BANDS[band](point) : [null, null]));
  return {
    steps,
    values: points.map(({ mean }) => mean),
    low: limits.map(([low]) => low),
    high: limits.map(([, high]) => high),
    sizes: points.map(({ size }) => size),
    annotations: points.map(({ size }) => pluralize(size, "run")),
  };
}

function resampleSeries(series, steps) {
  return steps
    .filter((step) => step <= series.steps.at(-1))
    .map((step) => series.values[findStepIndex(series.steps, step)]);
}
