// The dimensions of an agent with bins, and the sample points that a map reads along each.

import { getBinning } from "../shared/agent-info.js";
import { compareValues, formatLabel } from "../shared/format.js";
import { isObject, toJson } from "../shared/json.js";
import { sum } from "../shared/statistics.js";

const MIN_TILED_SAMPLES = 24; // overlapping tilings have a finer resolution than their bins

/**
 * Returns `{path, name, isIgnored, samples, defaultSample, isNear, findSampleIndex}` for each dimension. A sample has
 * the `cell` that a stored state holds, an observed `value` in that cell, and a `name`. `rows` and the raw
 * `visitedStates` give the range of an unbounded dimension.
 */
export function getDimensions(agent, rows, visitedStates, maxSamples) {
  const { bins, tilings } = getBinning(agent);
  const getCell = ({ state }, path) => getAtPath(toFields(tilings > 1 ? state[1] : state), path);
  const mostVisited = rows.reduce((best, row) => (sum(row.visits) > sum(best.visits) ? row : best));
  return listFieldPaths(bins, getCell(mostVisited, [])).map((path) => {
    const bin = getAtPath(bins, path);
    const getValue = (state) => getObservedValue(bins, state, path);
    const cells = [
      ...rows.map((row) => getCell(row, path)),
      ...visitedStates.map((state) => toCell(bin, getValue(state))),
    ].filter((cell) => cell !== undefined);
    const samples = createSamples(bin, cells, tilings > 1, maxSamples);
    const preceding = samples.filter(({ cell }) => compareValues(cell, getCell(mostVisited, path)) <= 0);
    const nearest = preceding.filter(({ cell }) => toJson(cell) === toJson(preceding.at(-1).cell));
    return {
      path,
      name: getFieldName(bins, path),
      isIgnored: Boolean(bin?.ignore),
      samples,
      defaultSample: nearest[nearest.length >> 1] ?? samples[0],
      ...(tilings > 1 && bin && !bin.ignore ? matchByDistance : matchByCell)(bin, samples, getValue),
    };
  });
}

/** Returns the path of each field of `bins`, and of each further field of `state`. */
export function listFieldPaths(bins, state = {}) {
  return Object.keys({ ...bins, ...state }).flatMap((field) =>
    Array.isArray(bins[field]) ? bins[field].map((_, index) => [field, index]) : [[field]],
  );
}

export function getFieldName(bins, path) {
  return Array.isArray(bins) ? `dimension ${path[0]}` : path.length > 1 ? `${path[0]}[${path[1]}]` : path[0];
}

/** A list of bins applies to the flattened elements of a raw observation. */
function getObservedValue(bins, state, path) {
  if (Array.isArray(bins)) return [state].flat(Infinity)[path[0]];
  return path.length > 1 ? [state[path[0]]].flat(Infinity)[path[1]] : state[path[0]];
}

/** Returns the cell of the observed `value`, without the offset of any tiling. */
function toCell(bin, value) {
  if (!bin) return typeof value === "boolean" ? Number(value) : value;
  const { ignore, width, edges, low, high, count } = bin;
  if (ignore) return 0;
  if (width) return Math.floor(value / width);
  if (edges) return edges.findLastIndex((edge) => edge <= value) + 1;
  return Math.max(0, Math.min(count - 1, Math.floor(((value - low) * count) / (high - low))));
}

/** A raw state matches the sample of its own cell. `findSampleIndex` returns -1 if that cell has no sample. */
function matchByCell(bin, samples, getValue) {
  const getKey = (state) => toJson(toCell(bin, getValue(state)));
  const indexByKey = new Map(samples.map(({ cell }, index) => [toJson(cell), index]));
  return {
    isNear: (state, sample) => getKey(state) === toJson(sample.cell),
    findSampleIndex: (state) => indexByKey.get(getKey(state)) ?? -1,
  };
}

/** Tilings overlap, so a raw state is near each sample within half a bin, and is drawn at the nearest one. */
function matchByDistance(bin, samples, getValue) {
  return {
    isNear(state, { cell, value }) {
      const [low, high] = getBounds(bin, cell);
      return Math.abs(getValue(state) - value) <= (high - low) / 2;
    },
    findSampleIndex(state) {
      const observed = getValue(state);
      return samples.findLastIndex(({ value }, index) => !index || observed >= (samples[index - 1].value + value) / 2);
    },
  };
}

/** Returns the state at `coordinates`. `form` is "cell" for the stored state, or "value" for the observation. */
export function buildState(bins, coordinates, form) {
  const state = Array.isArray(bins) ? [] : Object.create(null);
  for (const { path, sample } of coordinates)
    (path.length > 1 ? (state[path[0]] ??= []) : state)[path.at(-1)] = sample[form];
  return state;
}

/** Returns a key that is equal for states with equal cells in all `dimensions`. */
export function getStateKey(dimensions, state) {
  return toJson(dimensions.map(({ path }) => getAtPath(state, path)));
}

/** A list of one element is stored as the element itself. */
function toFields(state) {
  return Array.isArray(state) || isObject(state) ? state : [state];
}

export function getAtPath(root, path) {
  return path.reduce((parent, key) => toFields(parent)[key], root);
}

function createSamples(bin, cells, isTiled, maxSamples) {
  if (!bin) {
    const values = [...new Map(cells.map((value) => [toJson(value), value])).values()].sort(compareValues);
    const toSample = (value) => ({ cell: value, value, name: formatLabel(value) });
    return spreadIndices(values.length, maxSamples).map((index) => toSample(values[index]));
  }
  if (bin.ignore) return [{ cell: 0, value: 0, name: "any" }];
  const firstCell = bin.width ? Math.min(...cells) : 0;
  const cellCount = bin.count ?? (bin.edges ? bin.edges.length + 1 : Math.max(...cells) - firstCell + 1);
  const samplesPerCell = isTiled ? Math.ceil(MIN_TILED_SAMPLES / cellCount) : 1;
  return spreadIndices(cellCount * samplesPerCell, maxSamples).map((index) => {
    const cell = firstCell + Math.floor(index / samplesPerCell);
    const [low, high] = getBounds(bin, cell);
    const spacing = (high - low) / samplesPerCell;
    // The value is rounded before it is sent, so the displayed number is the one that `act` received.
    const value = roundToResolution(low + spacing * ((index % samplesPerCell) + 0.5), spacing / 10);
    return { cell, value, name: isTiled ? formatExactly(value) : formatRange(bin, cell, low, high) };
  });
}

/** The two outer bins of `edges` are unbounded, so each gets the width of the adjacent bin. */
function getBounds({ low, high, count, width, edges }, cell) {
  if (width) return [cell * width, (cell + 1) * width];
  if (count) return [cell, cell + 1].map((edge) => low + ((high - low) * edge) / count);
  const [firstWidth, lastWidth] = [edges[1] - edges[0] || 1, edges.at(-1) - edges.at(-2) || 1];
  return [edges[cell - 1] ?? edges[0] - firstWidth, edges[cell] ?? edges.at(-1) + lastWidth];
}

function formatRange({ edges }, cell, low, high) {
  const [from, to] = [low, high].map((bound) =>
    formatExactly(edges ? bound : roundToResolution(bound, (high - low) / 1000)),
  );
  if (edges && cell === 0) return `below ${to}`;
  return cell === edges?.length ? `from ${from}` : `${from} to ${to}`;
}

/** Rounds to the largest power of ten that is at most `resolution`. */
function roundToResolution(value, resolution) {
  const exponent = Math.floor(Math.log10(resolution));
  return Number(`${BigInt(Math.round(value / 10 ** exponent))}e${exponent}`);
}

function formatExactly(value) {
  return String(value).replaceAll("-", "−");
}

/** Returns up to `maxCount` evenly spaced indices below `length`, including the first and the last. */
function spreadIndices(length, maxCount) {
  const indexCount = Math.min(length, maxCount);
  return Array.from({ length: indexCount }, (_, index) => Math.round((index * (length - 1)) / (indexCount - 1 || 1)));
}
