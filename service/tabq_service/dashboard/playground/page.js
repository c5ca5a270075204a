// The playground's controls. The player persists across navigation, so its agent can be inspected on other pages.

import { getAgentLink } from "../shared/agent-info.js";
import { getJson, loadHistory, recoverFrom } from "../shared/api.js";
import { COLOURS } from "../shared/chart.js";
import { createCurveCard } from "../shared/curve-card.js";
import { cloneTemplate, updateChildren, showDefinitions } from "../shared/dom.js";
import { formatCount, formatRounded } from "../shared/format.js";
import { renderLegend } from "../shared/colour-scale.js";
import { toCurve } from "../shared/measures.js";
import { startPolling } from "../shared/polling.js";
import { reportError } from "../shared/error-banner.js";
import { registerTokenCleanup } from "../shared/token.js";
import { renderArithmetic, describeStep } from "./arithmetic.js";
import { renderPlaygroundBoard, getRewardScale } from "./board.js";
import { Player } from "./player.js";
import { deleteTemporaryAgents } from "./temporary-agent.js";

const EPISODES_PER_RUN = 200; // bounds the load from an unattended tab
const DRAW_DELAY_MS = 40; // drawing after every step would slow the loop
const MESSAGES_BY_STATUS = {
  403: "The playground creates an agent, which this token may not do. Press Forget token, and give the server's --token.",
  404: "The playground's agent was deleted. Press Reset.",
};

const page = cloneTemplate("playground-page");
let task = null;
let player = null;
let activeRun = null; // identifies the current run of Learn
let queue = Promise.resolve();
let isDrawScheduled = false;
let refreshCurve;
let hasOutage = false; // the reported error is resolved once the service answers again
const sliders = [...page.sliders.querySelectorAll("input")];
const chosenControls = Object.fromEntries(sliders.map((slider) => [slider.id, slider.valueAsNumber]));

export function createPlaygroundPage(signal) {
  const curve = createCurveCard(COLOURS[0], signal);
  page.curve.append(curve.root);
  refreshCurve = startPolling(page.curve, signal, loadCurve, (points) => {
    curve.draw("Return", toCurve(points), "Auto");
    draw();
  });
  addEventListener("resize", draw, { signal });
  signal.addEventListener("abort", () => {
    setLearning(null);
    curve.root.remove();
  });
  return page.root;
}

async function loadCurve() {
  await initializePlayer();
  if (hasOutage) {
    await getJson("/healthz");
    if (hasOutage) reportPlaygroundError(null);
  }
  return player.id ? loadHistory(player.id).catch(recoverFrom([404], [])) : [];
}

async function initializePlayer() {
  task ??= await getJson("/dashboard/grid-world.json");
  player ??= new Player(task, { ...chosenControls });
}

/** Serializes jobs, so that none uses an agent while another creates or deletes it. */
function enqueueJob(job) {
  const done = queue.then(job);
  queue = done.catch(() => {});
  return done;
}

async function runJob(job) {
  try {
    await enqueueJob(() => initializePlayer().then(job));
    reportPlaygroundError(null);
    if (!isDrawScheduled) setTimeout(draw, DRAW_DELAY_MS);
    isDrawScheduled = true;
  } catch (error) {
    setLearning(null);
    reportPlaygroundError(error);
  }
}

function reportPlaygroundError(error) {
  hasOutage = Boolean(error) && !(error.status < 500);
  reportError(page, MESSAGES_BY_STATUS[error?.status] ?? error?.message);
}

/** A step that is still queued at a reset is dropped. */
function takeStep() {
  const queuedPlayer = player;
  return runJob(() => (queuedPlayer && queuedPlayer !== player ? null : player.step()));
}

async function runLearningLoop() {
  const run = { untilEpisode: (player?.episodes ?? 0) + EPISODES_PER_RUN };
  setLearning(run);
  while (activeRun === run) {
    const delayMs = Number(page.stepDelay.value);
    await Promise.all([takeStep(), delayMs && new Promise((resolve) => setTimeout(resolve, delayMs))]);
    if (player?.episodes >= run.untilEpisode) setLearning(null);
  }
}

function setLearning(run) {
  activeRun = run;
  page.learn.textContent = run ? "Pause" : "Learn";
  page.arithmetic.ariaLive = run ? "off" : "polite";
}

/** Clears the board immediately, even if the service is unreachable. */
function resetPlayer() {
  setLearning(null);
  player = task && new Player(task, { ...chosenControls });
  draw();
  refreshCurve();
  runJob(deleteTemporaryAgents);
}

/** Epsilon decays while the player learns. Reset restores the value that the user chose. */
function showSliderValues() {
  for (const slider of sliders) {
    const value = (player?.controls ?? chosenControls)[slider.id];
    slider.value = value;
    slider.nextElementSibling.value = formatRounded(value);
  }
}

function draw() {
  isDrawScheduled = false;
  showSliderValues();
  if (!player) return;
  const { id, lastUpdate, steps, episodes } = player;
  updateChildren(page.tiles, renderPlaygroundBoard(player, page.tiles.clientWidth));
  updateChildren(page.legend, renderLegend(getRewardScale(task)));
  updateChildren(page.arithmetic, ...renderArithmetic(lastUpdate));
  updateChildren(page.move, lastUpdate ? describeStep(lastUpdate) : "Press Step to see one");
  showDefinitions(page.metrics, {
    Steps: formatCount(steps),
    Episodes: formatCount(episodes),
    "Epsilon now": player.controls.epsilon.toFixed(2),
  });
  page.inspect.hidden = !id;
  page.inspect.href = getAgentLink(id);
}

page.step.addEventListener("click", () => {
  setLearning(null);
  takeStep();
});
page.learn.addEventListener("click", () => (activeRun ? setLearning(null) : runLearningLoop()));
page.reset.addEventListener("click", resetPlayer);
page.sliders.addEventListener("input", ({ target }) => {
  chosenControls[target.id] = target.valueAsNumber;
  if (target.id === "initial") return resetPlayer(); // an agent's initial value is fixed at its creation
  if (player) player.controls[target.id] = target.valueAsNumber;
  draw();
});
registerTokenCleanup(() => {
  setLearning(null);
  return enqueueJob(deleteTemporaryAgents);
});
addEventListener("pagehide", deleteTemporaryAgents);
// The back/forward cache can restore the page after its agent was deleted.
addEventListener("pageshow", ({ persisted }) => persisted && player && resetPlayer());
showSliderValues();
