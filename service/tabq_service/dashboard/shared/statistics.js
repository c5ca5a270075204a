// Means and confidence intervals.

// The 97.5% quantile of Student's t for 1 to 9 degrees of freedom. Above that, the expansion is accurate to 5 digits.
const T_TABLE = [12.706205, 4.302653, 3.182446, 2.776445, 2.570582, 2.446912, 2.364624, 2.306004, 2.262157];
const T_EXPANSION = [1.959964, 2.372271, 2.822499, 2.55585, 1.589534];

export function sum(values) {
  return values.reduce((total, value) => total + value, 0);
}

export function weightedMean(values, weights) {
  return sum(values.map((value, index) => value * weights[index])) / sum(weights);
}

/** Ignores nulls. `margin` is the half-width of the mean's 95% confidence interval, and needs two values. */
export function summarizeValues(all) {
  const values = all.filter((value) => value != null);
  const size = values.length;
  const mean = size ? sum(values) / size : null;
  if (size < 2) return { size, mean, deviation: null, margin: null };
  const deviation = Math.sqrt(sum(values.map((value) => (value - mean) ** 2)) / (size - 1));
  const margin = (getStudentT(size - 1) * deviation) / Math.sqrt(size);
  return { size, mean, deviation, margin, min: Math.min(...values), max: Math.max(...values) };
}

function getStudentT(degreesOfFreedom) {
  return T_TABLE[degreesOfFreedom - 1] ?? sum(T_EXPANSION.map((term, power) => term / degreesOfFreedom ** power));
}
