// An agent's counters, advice, curves, values and settings.

import { bindSelect } from "../shared/url-state.js";
import { getBinning, getLabels, countPairs, isTiled } from "../shared/agent-info.js";
import { loadHistory } from "../shared/api.js";
import { COLOURS } from "../shared/chart.js";
import { createCurveCard } from "../shared/curve-card.js";
import { cloneTemplate, html, updateChildren, showDefinitions } from "../shared/dom.js";
import { formatCompact, formatCount, formatNumber, formatSetting, truncateText } from "../shared/format.js";
import { toJson } from "../shared/json.js";
import { toCurve, getDefaultMeasure } from "../shared/measures.js";
import { SMOOTHINGS } from "../shared/smoothing.js";
import { createRateMeter } from "../shared/rate-meter.js";
import { createGridCard } from "./grid-card.js";
import { createMapCard } from "./map-card.js";
import { createModelCard } from "./model-card.js";
import { createTableCard } from "./table-card.js";

const MAX_SETTING_LENGTH = 300;

export function createAgentView(refresh, signal) {
  const view = cloneTemplate("agent-view");
  const curves = COLOURS.slice(0, 4).map((colour) => createCurveCard(colour, signal));
  const [grid, map, table] = [createGridCard(signal), createMapCard(refresh), createTableCard(refresh)];
  const model = createModelCard();
  const chooseSmoothing = bindSelect(view.smoothing, "smoothing", refresh);
  const renderRate = createRateMeter();

  /** Returns null if the agent was replaced, or its bins were refitted, since `agent` was read. */
  async function load(agent) {
    const [points, chunk] = await Promise.all([loadHistory(agent.id), table.load(agent)]);
    if (chunk.incarnation !== agent.incarnation || toJson(getBinning(chunk.agent)) !== toJson(getBinning(agent)))
      return null;
    return { curve: toCurve(points), chunk, slice: await map.load(chunk.agent, chunk.rows) };
  }

  function draw(agent, { curve, chunk, slice }) {
    const { labels, scores, ...settings } = agent.settings;
    showDefinitions(view.metrics, getMetrics(agent, renderRate(agent)));
    updateChildren(view.advice, ...agent.advice.map(renderAdvice));
    model.draw(agent);
    drawCurves(curve, settings);
    drawDefinitions(view.scores, scores, formatNumber);
    drawDefinitions(view.labels, getLabels(agent.settings), formatSetting);
    drawDefinitions(view.settings, getActiveSettings(settings), formatSetting);
    table.draw(agent, chunk);
    grid.draw(agent, chunk.isWholeTable ? chunk.rows : []);
    map.draw(agent, slice);
  }

  function drawCurves(curve, { objective, policy }) {
    const measures = [getDefaultMeasure([curve], objective), "TD error", "Policy changes", "Epsilon"];
    const smoothing = chooseSmoothing(SMOOTHINGS);
    curves.forEach((card, index) => card.draw(measures[index], curve, smoothing));
    curves.at(-1).root.hidden = policy !== "epsilon_greedy";
  }

  view.advice.after(model.root);
  view.curves.append(...curves.map((card) => card.root));
  view.values.append(grid.root, map.root, table.root);
  return { root: view.root, load, draw };
}

function getMetrics(agent, speed) {
  const pairs = countPairs(agent);
  return {
    Steps: formatCount(agent.steps),
    "Steps per second": speed,
    ...(agent.reward_rate === null
      ? { Episodes: formatCount(agent.episodes) }
      : { "Measured reward rate": formatNumber(agent.reward_rate) }),
    [isTiled(agent) ? "Tiles" : "States"]: formatCount(agent.states),
    "Pairs tried": [agent.pairs_tried, pairs].map(pairs < 100_000 ? formatCount : formatCompact).join(" of "),
    ...(agent.pending_decisions + agent.expired_decisions > 0 && {
      "Pending decisions": formatCount(agent.pending_decisions),
      "Expired decisions": formatCount(agent.expired_decisions),
    }),
  };
}

/** The service writes names between backticks. */
function renderAdvice({ detail }) {
  const parts = detail.split("`").map((text, index) => (index % 2 ? html("code", text) : text));
  return html("p", { class: "notice" }, ...parts);
}

function drawDefinitions(list, terms, format) {
  const entries = Object.entries(terms).map(([name, value]) => [name, truncateText(format(value), MAX_SETTING_LENGTH)]);
  list.parentElement.hidden = !entries.length;
  showDefinitions(list, Object.fromEntries(entries));
}

function getActiveSettings(settings) {
  const unused = {
    epsilon: settings.policy !== "epsilon_greedy",
    temperature: settings.policy !== "softmax",
    confidence: settings.policy !== "ucb",
    delta_win: settings.algorithm !== "wolf_phc",
    delta_lose: settings.algorithm !== "wolf_phc",
    gamma: settings.objective === "average_reward",
    steer: !settings.remember && settings.algorithm !== "dyna_q",
    caution: !settings.remember,
    tilings: !getBinning({ settings }).bins,
    experience_capacity: !settings.experience_capacity,
    fitted_bins: true, // the model card shows these two
    fitted_tilings: true,
  };
  return Object.fromEntries(Object.entries(settings).filter(([name, value]) => value !== null && !unused[name]));
}
