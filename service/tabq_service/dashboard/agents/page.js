// The list of agents, and the chart that compares some of them.

import { buildLink, bindSelect, getParam, getListParam, setParams } from "../shared/url-state.js";
import { getJson, loadHistory, recoverFrom } from "../shared/api.js";
import { buildAgentLine, createChart } from "../shared/chart.js";
import { elideCommonWords } from "../shared/elision.js";
import { cloneTemplate, onClick, updateChildren } from "../shared/dom.js";
import { MEASURES, toCurve, getDefaultMeasure } from "../shared/measures.js";
import { createPager } from "../shared/pager.js";
import { startPolling } from "../shared/polling.js";
import { renderLegendEntry, createSelection, renderCheckbox } from "../shared/curve-selection.js";
import { SMOOTHINGS } from "../shared/smoothing.js";
import { createRateMeter } from "../shared/rate-meter.js";
import { renderAgentRow } from "./row.js";
import { showFirstSteps } from "./welcome.js";

const AGENTS_PER_PAGE = 25;
const MAX_COMPARED_AGENTS = 8;
const MAX_NAME_LENGTH = 24;

export function createAgentsPage(signal) {
  const page = cloneTemplate("agents-page");
  const refresh = startPolling(page.root, signal, load, draw);
  const pages = createPager("agents", refresh);
  const compared = createSelection("compare", MAX_COMPARED_AGENTS);
  const chooseMeasure = bindSelect(page.measure, "measure", refresh);
  const chooseSmoothing = bindSelect(page.smoothing, "smoothing", refresh);
  const drawChart = createChart(page.chart, signal);
  let rateMeters = new Map();

  async function load() {
    const prefix = page.prefix.value.trim();
    const listed = await loadPage(prefix, getListParam("after") ?? []);
    const readable = listed.agents.filter((agent) => !agent.error);
    const lines = await Promise.all(compared.read(readable.map((agent) => agent.id)).map(loadLine));
    return { ...listed, prefix, lines };
  }

  function draw({ agents, cursor, cursorStack, prefix, lines }) {
    const serviceIsEmpty = !agents.length && !prefix;
    page.welcome.hidden = !serviceIsEmpty;
    page.overview.hidden = serviceIsEmpty;
    if (serviceIsEmpty) return showFirstSteps(page);
    drawRows(agents, lines);
    drawLines(lines);
    const toParams = (cursors) => ({ after: cursors.join() || null });
    pages.setTargets(
      cursorStack.length && toParams(cursorStack.slice(0, -1)),
      cursor && toParams([...cursorStack, cursor]),
    );
    const note = `Page ${cursorStack.length + 1}. Select up to ${MAX_COMPARED_AGENTS} to compare.`;
    updateChildren(page.note, agents.length ? note : "No agent has this prefix.");
    page.asExperiment.href = buildLink("experiments", { prefix });
  }

  function drawRows(agents, lines) {
    rateMeters = new Map(agents.map(({ id }) => [id, rateMeters.get(id) ?? createRateMeter()]));
    const renderToggle = (id) =>
      renderCheckbox(id, id, lines.find(({ key }) => key === id)?.colour, compared.hasCapacity());
    const renderRow = (agent) => renderAgentRow(agent, renderToggle(agent.id), rateMeters.get(agent.id)(agent));
    updateChildren(page.rows, ...agents.map(renderRow));
  }

  function drawLines(lines) {
    const ids = lines.map(({ key }) => key);
    const names = elideCommonWords(ids, MAX_NAME_LENGTH);
    const curves = lines.flatMap(({ curve }) => curve ?? []);
    const measure = chooseMeasure(Object.keys(MEASURES), getDefaultMeasure(curves));
    const smoothing = chooseSmoothing(SMOOTHINGS);
    const named = lines.map((line, index) => ({
      ...line,
      title: line.key,
      name: names[index],
      ...(line.curve && buildAgentLine(line.curve, measure, smoothing)),
    }));
    const found = named.filter(({ curve }) => curve);
    drawChart(measure, found);
    updateChildren(page.legend, ...named.map((line) => renderLegendEntry(line, measure)));
    page.clear.hidden = !lines.length;
  }

  page.footer.append(pages.root);
  page.prefix.value = getParam("prefix") ?? "";
  page.prefix.addEventListener("input", () => {
    setParams({ prefix: page.prefix.value || null, after: null });
    refresh();
  });
  onClick(page.root, "toggle", (id) => {
    compared.toggle(id);
    refresh();
  });
  page.clear.addEventListener("click", () => {
    compared.clear();
    refresh();
  });
  return page.root;
}

/** `cursorStack` has the cursor of each page after the first. An empty page falls back to the previous one. */
async function loadPage(prefix, cursorStack) {
  const listing = getJson("/v1/agents", { prefix, cursor: cursorStack.at(-1) ?? "", limit: AGENTS_PER_PAGE });
  const listed = await listing.catch(recoverFrom([422], { agents: [] }));
  return listed.agents.length || !cursorStack.length
    ? { ...listed, cursorStack }
    : loadPage(prefix, cursorStack.slice(0, -1));
}

/** `curve` is null if the agent does not exist or cannot be read. */
async function loadLine(line) {
  return { ...line, curve: await loadHistory(line.key).then(toCurve, recoverFrom([404, 409, 422], null)) };
}
