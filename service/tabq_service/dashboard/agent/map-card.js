// For an agent with bins: the best action and its value over two dimensions, with the other dimensions fixed.

import { bindSelect, getParam, setParams } from "../shared/url-state.js";
import { getActions, getBinning, hasMixedPolicy, isTiled } from "../shared/agent-info.js";
import { getAgentPath, sendRequest } from "../shared/api.js";
import { cloneTemplate, html, updateChildren } from "../shared/dom.js";
import { formatCount, pluralize } from "../shared/format.js";
import { sum } from "../shared/statistics.js";
import { buildState, getDimensions, getStateKey } from "./dimensions.js";
import { countVisits, loadVisitedStates } from "./experience.js";
import { renderMaps } from "./maps.js";
import { readObservations } from "./observations.js";

const MAX_SAMPLES = 32;
const MAX_VALUES = 50_000;
const NO_DIMENSION = { name: "", samples: [{ name: "" }], findSampleIndex: () => 0 };

export function createMapCard(refresh) {
  const card = cloneTemplate("map-card");
  const chooseX = bindSelect(card.xDimension, "across", refresh);
  const chooseY = bindSelect(card.yDimension, "up", refresh);
  const initialFixedSamples = new Map(); // keeps the slice stable when the most visited state changes

  async function load(agent, rows) {
    const { bins } = getBinning(agent);
    if (!bins || !rows.length) return null;
    const visitedStates = await loadVisitedStates(agent);
    const maxSamples = Math.min(MAX_SAMPLES, Math.floor(Math.sqrt(MAX_VALUES / getActions(agent).length)));
    const dimensions = getDimensions(agent, rows, visitedStates, maxSamples);
    const xDimension = chooseDimension(chooseX, dimensions);
    if (!xDimension) return null;
    const remaining = dimensions.filter((dimension) => dimension !== xDimension);
    const yDimension = chooseDimension(chooseY, remaining) ?? NO_DIMENSION;
    const fixed = remaining.flatMap((item) => (item === yDimension ? [] : { ...item, sample: getFixedSample(item) }));
    const points = yDimension.samples.toReversed().flatMap((y) => {
      const vertical = yDimension === NO_DIMENSION ? [] : [{ ...yDimension, sample: y }];
      return xDimension.samples.map((x) => [{ ...xDimension, sample: x }, ...vertical, ...fixed]);
    });
    const states = points.map((point) => buildState(bins, point, isTiled(agent) ? "value" : "cell"));
    const sliceRows = isTiled(agent) ? readObservations(agent, states) : readStoredRows(agent, dimensions, states);
    const slice = { xDimension, yDimension, fixed, points, rows: await sliceRows, stateCount: visitedStates.length };
    return { ...slice, visitCounts: countVisits(visitedStates, slice) };
  }

  function getFixedSample({ name, samples, defaultSample }) {
    if (!initialFixedSamples.has(name)) initialFixedSamples.set(name, defaultSample.name);
    const findSample = (expected) => samples.find((sample) => sample.name === expected);
    return findSample(getParam(`at.${name}`)) ?? findSample(initialFixedSamples.get(name)) ?? defaultSample;
  }

  function draw(agent, slice) {
    card.root.hidden = !slice;
    if (!slice) return;
    card.upField.hidden = slice.yDimension === NO_DIMENSION;
    updateChildren(card.maps, ...renderMaps(agent, slice));
    card.visitNote.hidden = !slice.stateCount;
    updateChildren(card.visitNote, describeVisits(slice));
    const fixed = slice.fixed.filter(({ isIgnored }) => !isIgnored);
    card.fixed.hidden = !fixed.length;
    updateChildren(card.fixed, ...fixed.map(renderFixedSelect));
    card.fixed.querySelectorAll("select").forEach((select, index) => (select.value = fixed[index].sample.name));
  }

  card.fixed.addEventListener("change", () => {
    setParams(Object.fromEntries([...card.fixed.querySelectorAll("select")].map(({ name, value }) => [name, value])));
    refresh();
  });
  return { root: card.root, load, draw };
}

/** Defaults to the dimension with the most samples. */
function chooseDimension(chooseName, candidates) {
  const dimensions = candidates.filter(({ isIgnored }) => !isIgnored);
  const [largest] = dimensions.toSorted((left, right) => right.samples.length - left.samples.length);
  const names = dimensions.map(({ name }) => name);
  return dimensions[names.indexOf(chooseName(names, largest?.name))];
}

function describeVisits({ visitCounts, stateCount }) {
  const counts = `${formatCount(sum(visitCounts))} of its latest ${pluralize(stateCount, "step")}`;
  return `Dots mark where the agent has been: ${counts} lie in this map. Far from any dot, a value may be a guess.`;
}

function renderFixedSelect({ name, samples }) {
  const options = samples.map((sample) => html("option", { value: sample.name }, sample.name));
  return html("label", `${name} at`, html("select", { name: `at.${name}` }, ...options));
}

/** Returns the row of each of `states`, or undefined where there is none. */
async function readStoredRows(agent, dimensions, states) {
  const { rows } = await sendRequest("POST", `${getAgentPath(agent.id)}/rows`, {
    states,
    probabilities: hasMixedPolicy(agent),
  });
  const rowsByKey = new Map(rows.map((row) => [getStateKey(dimensions, row.state), row]));
  return states.map((state) => rowsByKey.get(getStateKey(dimensions, state)));
}
