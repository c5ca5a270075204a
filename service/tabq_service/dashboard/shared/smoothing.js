// A moving average that is centred, so that a smoothed curve does not lag.

import { sum } from "./statistics.js";

/** The window's radius, as a fraction of the curve's point count. */
const RADIUS_FRACTIONS = { Auto: null, None: 0, Light: 1 / 50, Heavy: 1 / 8 };
const ERROR_TOLERANCE = 1.1;

export const SMOOTHINGS = Object.keys(RADIUS_FRACTIONS);

/**
 * Returns the radius in points. "Auto" selects the largest radius whose leave-one-out error is within
 * ERROR_TOLERANCE of the minimum, so it smooths a noisy curve and leaves a noise-free one unchanged.
 */
export function getSmoothingRadius(smoothing, series) {
  const { values } = series;
  if (smoothing !== "Auto") return Math.ceil(RADIUS_FRACTIONS[smoothing] * values.length);
  const radii = [1, 2, 4, 8, 16, 32].filter(
    (radius) => radius === 1 || radius <= values.length * RADIUS_FRACTIONS.Heavy,
  );
  const getSquaredError = (radius) => (value, index) => (value - getWindowMean(series, index, radius, 0)) ** 2 || 0;
  const errors = radii.map((radius) => sum(values.map(getSquaredError(radius))));
  const best = radii[errors.findLastIndex((item) => item < ERROR_TOLERANCE * Math.min(...errors))];
  return best > 1 ? best : 0;
}

export function smoothSeries(series, radius) {
  return radius ? series.values.map((_, index) => getWindowMean(series, index, radius, 1)) : series.values;
}

/** A mean with triangular weights. Near the start, where a curve is steep, the window shrinks on both sides. */
function getWindowMean({ values, weights }, index, radius, centreWeight) {
  const halfWidth = Math.min(radius, index);
  let [total, totalWeight] = [0, 0];
  for (let neighbour = index - halfWidth; neighbour <= Math.min(index + halfWidth, values.length - 1); neighbour++) {
    const weight =
      (weights?.[neighbour] ?? 1) *
      (halfWidth + 1 - Math.abs(neighbour - index)) *
      (neighbour === index ? centreWeight : 1);
    total += weight * values[neighbour];
    totalWeight += weight;
  }
  return total / totalWeight;
}
