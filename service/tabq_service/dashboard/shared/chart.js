// Line charts of a measure against steps, drawn by uPlot.

import { elideCommonWords } from "./elision.js";
import { html, updateChildren } from "./dom.js";
import { formatCompact, pluralize } from "./format.js";
import { MEASURES, getChartSeries, findStepIndex } from "./measures.js";
import { getSmoothingRadius, smoothSeries } from "./smoothing.js";

/** Each is legible on both the light and the dark background. */
export const COLOURS = [
  ...["#14b8a6", "#f97362", "#818cf8", "#e5a50a", "#38a9f0", "#e264c4"],
  ...["#7cb928", "#94a3b8", "#b4713a", "#9d3fe0", "#d42a5b", "#2563eb"],
];

const MAX_TOOLTIP_NAME_LENGTH = 12;

/** Converts one agent's `curve` to a line for `createChart`. */
export function buildAgentLine(curve, measure, smoothing) {
  const series = getChartSeries(curve, measure);
  return {
    steps: series.steps,
    values: smoothSeries(series, getSmoothingRadius(smoothing, series)),
    raw: series.values,
  };
}

/**
 * Returns `draw(measure, lines)`. A line is `{name, colour, steps, values}`, with optional unsmoothed `raw` values
 * (drawn if it is the only line), a band from `low` to `high`, and `annotations` for the tooltip.
 */
export function createChart(container, signal) {
  const tooltip = html("div", { class: "tooltip", hidden: "" });
  const darkSchemeQuery = matchMedia("(prefers-color-scheme: dark)");
  const getSize = () => ({ width: container.clientWidth, height: container.clientHeight });
  const resizeObserver = new ResizeObserver(() => plot?.setSize(getSize()));
  let plot;
  let drawn = { shape: null, lines: [] };

  function showTooltip({ cursor, over }) {
    tooltip.hidden = cursor.idx === null;
    if (tooltip.hidden) return;
    const step = plot.data[0][cursor.idx];
    tooltip.classList.toggle("left", cursor.left > over.clientWidth / 2);
    const fullNames = drawn.lines.map(({ name }) => name);
    const names = elideCommonWords(fullNames, MAX_TOOLTIP_NAME_LENGTH);
    const rows = drawn.lines.map((line, index) => renderTooltipRow(line, names[index], step, drawn.format));
    updateChildren(tooltip, html("small", pluralize(step, "step")), ...rows);
  }

  container.append(tooltip);
  container.role = "img";
  resizeObserver.observe(container);
  darkSchemeQuery.addEventListener("change", () => plot?.redraw(), { signal });
  signal.addEventListener("abort", () => {
    resizeObserver.disconnect();
    plot?.destroy();
  });

  return (measure, lines) => {
    const { format } = MEASURES[measure];
    const layers = lines.flatMap((line) => buildLayers(line, lines.length));
    const data = layers.length ? uPlot.join(layers.map(({ steps, values }) => [steps, values])) : [[]];
    const shape = JSON.stringify([measure, layers.map(({ style }) => style)]);
    const isReshaped = shape !== drawn.shape;
    drawn = { shape, lines, format };
    if (isReshaped) {
      plot?.destroy();
      tooltip.hidden = true;
      const options = { ...getSize(), ...buildPlotOptions(container, layers, format) };
      plot = new uPlot({ ...options, hooks: { setCursor: [showTooltip] } }, data, container);
    } else {
      plot.setData(data);
    }
    container.classList.toggle("empty", !data[0].length);
    container.ariaLabel = `${measure} against steps`;
  };
}

export function renderSwatch(colour) {
  return html("i", { class: "swatch", style: `--colour: ${colour}` });
}

function renderTooltipRow({ colour, steps, values, annotations }, name, step, format) {
  const index = findStepIndex(steps, step);
  const annotation = html("small", annotations?.[index] ?? "");
  return html("div", renderSwatch(colour), html("span", name), annotation, html("strong", format(values[index])));
}

function buildLayers({ colour, steps, values, raw, low, high }, lineCount) {
  const buildLayer = (shown, style, extra) => ({
    steps,
    values: shown,
    style: { spanGaps: true, points: { show: false }, ...style },
    ...extra,
  });
  const dots = { show: steps.length < 3, fill: colour };
  const layers = [buildLayer(values, { stroke: colour, width: 2, points: dots })];
  if (raw && lineCount === 1) layers.unshift(buildLayer(raw, { stroke: `${colour}48`, width: 1 }));
  const band = `${colour}${lineCount > 4 ? "1f" : "30"}`;
  if (low) layers.unshift(buildLayer(high, { width: 0 }, { band }), buildLayer(low, { width: 0 }));
  return layers;
}

function buildPlotOptions(container, layers, format) {
  const axis = {
    stroke: () => getComputedStyle(container).color,
    font: `11px ${getComputedStyle(document.body).fontFamily}`,
    ticks: { show: false },
    grid: { stroke: "#8894a326", width: 1 },
  };
  const title = { label: "Steps", labelFont: axis.font, labelSize: 14 };
  const formatStepTick = (steps) => (Number.isInteger(steps) ? formatCompact(steps) : "");
  return {
    padding: [8, 14, 0, 0],
    scales: { x: { time: false, range: (_, min, max) => [0, max] } },
    legend: { show: false },
    cursor: { y: false, drag: { x: false }, points: { show: false } },
    axes: [
      {
        ...axis,
        ...(container.matches(".tall") && title),
        size: 24,
        space: 60,
        grid: { show: false },
        values: (_, ticks) => ticks.map(formatStepTick),
      },
      { ...axis, size: 52, space: 30, values: (_, ticks) => ticks.map(format) },
    ],
    series: [{}, ...layers.map(({ style }) => style)],
    bands: layers.flatMap(({ band }, index) => (band ? { series: [index + 1, index + 2], fill: band } : [])),
  };
}
