// A card with one agent's curve and its recent mean.

import { buildAgentLine, createChart } from "./chart.js";
import { cloneTemplate, updateChildren } from "./dom.js";
import { MEASURES, getRecentMean } from "./measures.js";

export function createCurveCard(colour, signal) {
  const card = cloneTemplate("curve-card");
  const drawChart = createChart(card.chart, signal);

  function draw(measure, curve, smoothing) {
    const { value, windowLabel } = getRecentMean(curve, measure);
    updateChildren(card.title, measure);
    updateChildren(card.latest, MEASURES[measure].format(value));
    updateChildren(card.windowLabel, windowLabel);
    drawChart(measure, [{ name: measure, colour, ...buildAgentLine(curve, measure, smoothing) }]);
  }

  return { root: card.root, draw };
}
