// An experiment: the agents with one prefix, as a mean curve for each group and a table of their scores.

import { buildLink, bindSelect, getParam, getListParam, setParams } from "../shared/url-state.js";
import { getExperimentPrefix } from "../shared/agent-info.js";
import { getJson } from "../shared/api.js";
import { COLOURS, createChart } from "../shared/chart.js";
import { cloneTemplate, html, onClick, updateChildren } from "../shared/dom.js";
import { formatTime, pluralize, truncateText } from "../shared/format.js";
import { MEASURES, getDefaultMeasure } from "../shared/measures.js";
import { startPolling } from "../shared/polling.js";
import { renderLegendEntry, createSelection, renderCheckbox } from "../shared/curve-selection.js";
import { SMOOTHINGS } from "../shared/smoothing.js";
import { buildCurvesCsv, buildGroupsCsv, buildRunsCsv, downloadBlob } from "./downloads.js";
import { toRun, groupRuns, getDefaultGrouping, findVaryingParameters } from "./groups.js";
import { BANDS, computeMeanCurve } from "./mean-curve.js";
import { renderChartImage } from "./chart-image.js";
import { renderGroupTable, rankGroups, getScoreColumns } from "./table.js";

const MAX_AGENTS = 5000;
const POLL_INTERVAL_MS = 10_000; // a thousand curves are megabytes

export function createExperimentPage(prefix, signal) {
  const page = cloneTemplate("experiment-page");
  const title = prefix.replace(/:$/, "") || "All agents";
  const selection = createSelection("show", COLOURS.length);
  const [chooseMeasure, chooseSmoothing, chooseBand] = ["measure", "smoothing", "band"].map((name) =>
    bindSelect(page[name], name, draw),
  );
  const drawChart = createChart(page.chart, signal);
  let loaded;
  let view;

  /** Computes the data of the page and its downloads from the runs and the URL. */
  function buildView({ runs, varying, defaults }) {
    const groupBy = getListParam("by")?.filter((name) => varying.includes(name)) ?? defaults;
    const curves = runs.map((run) => run.curve);
    const measure = chooseMeasure(Object.keys(MEASURES), getDefaultMeasure(curves, runs[0]?.parameters.objective));
    const [smoothing, band] = [chooseSmoothing(SMOOTHINGS), chooseBand(Object.keys(BANDS))];
    const scores = getScoreColumns(runs, measure);
    const unranked = groupRuns(runs, groupBy);
    const groups = rankGroups(unranked, groupBy, scores);
    // If all groups fit in the chart, colours do not depend on the sort order. Otherwise it shows the table's top rows.
    const byKey = new Map((groups.length <= COLOURS.length ? unranked : groups).map((group) => [group.key, group]));
    const chosen = selection.read([...byKey.keys()], (key) => byKey.has(key));
    const buildLine = ({ key, colour }) => ({
      ...byKey.get(key),
      colour,
      ...computeMeanCurve(byKey.get(key).runs, measure, smoothing, band),
    });
    const lines = chosen.map(buildLine);
    const caption = `Each line is the mean of a group's runs. Band: ${band.toLowerCase()}. Smoothing: ${smoothing.toLowerCase()}.`;
    return { runs, varying, groupBy, measure, scores, groups, lines, caption };
  }

  function handleLoad(updated) {
    loaded = updated;
    draw();
  }

  function draw() {
    view = buildView(loaded);
    const { runs, varying, groupBy, measure, scores, groups, lines } = view;
    page.results.hidden = !runs.length;
    updateChildren(page.summary, describeRuns(loaded, groups));
    const renderLink = (prefix) => html("a", { href: buildLink("experiments", { prefix }) }, prefix.slice(0, -1));
    updateChildren(page.excluded, "Separate experiments:", ...loaded.excluded.map(renderLink));
    page.excluded.hidden = !loaded.excluded.length;
    page.grouping.hidden = !varying.length;
    const renderSwitch = (name) =>
      html("button", { "data-by": name, "aria-pressed": groupBy.includes(name) }, truncateText(name, 40));
    updateChildren(page.parameters, ...varying.map(renderSwitch));
    drawChart(measure, lines);
    updateChildren(page.legend, ...lines.map((line) => renderLegendEntry(line, measure)));
    const note = `${lines.length} of ${pluralize(groups.length, "group")} drawn. Select up to ${COLOURS.length}.`;
    updateChildren(page.note, lines.length < groups.length ? note : "");
    const renderToggle = ({ key, name }) =>
      renderCheckbox(key, name, lines.find((line) => line.key === key)?.colour, selection.hasCapacity());
    updateChildren(page.table, ...renderGroupTable(groups, groupBy, scores, renderToggle));
  }

  const clickHandlers = {
    toggle: (key) => selection.toggle(key),
    sort: (column) => setParams({ sort: column }),
    open: (key) => setParams({ open: key === getParam("open") ? null : key }),
    by: (name) => {
      const groupBy = view.varying.filter((item) => view.groupBy.includes(item) !== (item === name));
      setParams({ by: groupBy.join(), show: null, open: null });
    },
  };
  for (const [name, handleClick] of Object.entries(clickHandlers)) {
    onClick(page.root, name, (value) => {
      handleClick(value);
      draw();
    });
  }
  const files = {
    "chart.png": () => renderChartImage(title, view),
    "curves.csv": buildCurvesCsv,
    "groups.csv": buildGroupsCsv,
    "runs.csv": buildRunsCsv,
  };
  onClick(page.root, "file", async (name) => downloadBlob(await files[name](view), `${title}-${name}`));
  page.title.textContent = title;
  page.agents.href = buildLink("agents", { prefix });
  startPolling(page.root, signal, () => loadRuns(prefix), handleLoad, POLL_INTERVAL_MS);
  return page.root;
}

async function loadRuns(prefix) {
  const agents = [];
  let cursor = "";
  while (cursor !== null && agents.length < MAX_AGENTS) {
    const response = await getJson("/v1/curves", { prefix, cursor });
    agents.push(...response.agents);
    cursor = response.cursor;
  }
  const readable = agents.filter((agent) => !agent.error);
  // If `prefix` names an experiment, others that merely share the prefix are excluded: `lake` has no runs of `lake:v2`.
  const experiments = Map.groupBy(readable, getExperimentPrefix);
  const ownPrefix = prefix.replace(/:?$/, ":");
  const runs = (experiments.get(ownPrefix) ?? readable).map(toRun);
  const excluded = experiments.delete(ownPrefix) ? [...experiments.keys()].filter(Boolean) : [];
  const varying = findVaryingParameters(runs);
  return {
    runs,
    varying,
    defaults: getDefaultGrouping(runs, varying),
    excluded,
    unreadable: agents.length - readable.length,
    isTruncated: cursor !== null,
    loadedAt: new Date(),
  };
}

function describeRuns({ runs, unreadable, isTruncated, loadedAt }, groups) {
  const parts = [
    runs.length
      ? `${pluralize(runs.length, "run")} in ${pluralize(groups.length, "group")}, as of ${formatTime(loadedAt)}.`
      : "No run to show.",
    unreadable ? `${pluralize(unreadable, "agent")} could not be read.` : "",
    isTruncated ? "There are more, which are not loaded: use a longer prefix." : "",
  ];
  return parts.join(" ").trim();
}
