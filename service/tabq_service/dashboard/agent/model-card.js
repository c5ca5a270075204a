// For an agent that plans or fits bins: how far its model can be trusted, its experience, and its fitted bins.

import { cloneTemplate, showDefinitions, updateChildren } from "../shared/dom.js";
import { formatCount, formatRounded, formatSmallPercent, pluralize } from "../shared/format.js";
import { isRebuiltByPlans } from "../shared/agent-info.js";
import { getFieldName, listFieldPaths, getAtPath } from "./dimensions.js";

// The first entry whose `maxError` is at least the agent's `model_error` applies.
const VERDICTS = [
  {
    maxError: 0.1,
    text:
      "The model predicts held-out transitions well on average. That supports the policy near the states that the " +
      "agent has visited, and says nothing about other states.",
  },
  {
    maxError: 0.6,
    text:
      "The model predicts held-out transitions in part. That is normal if the task is random, as a queue is. " +
      "If it is not, the agent needs more steps, or its state lacks a field.",
  },
  {
    maxError: Infinity,
    text:
      "The model predicts held-out transitions poorly, so evaluate the policy before you rely on it. " +
      "The task is mostly random, the agent needs more steps, or its state lacks a field.",
  },
];

export function createModelCard() {
  const card = cloneTemplate("model-card");

  function draw(agent) {
    card.root.hidden = !isRebuiltByPlans(agent);
    if (card.root.hidden) return;
    const isDyna = agent.settings.algorithm === "dyna_q";
    updateChildren(card.title, isDyna ? "Model" : "Automatic bins");
    updateChildren(card.verdict, isDyna ? getVerdict(agent) : describeRefits(agent));
    showDefinitions(card.facts, { Experience: describeExperience(agent), ...(isDyna && describePlan(agent)) });
    card.bins.parentElement.hidden = agent.settings.bins !== "auto";
    showDefinitions(card.bins, describeFittedBins(agent));
  }

  return { root: card.root, draw };
}

function getVerdict({ model_error: modelError }) {
  if (modelError === null) return "The agent has not planned yet, so do not rely on its policy.";
  return VERDICTS.find(({ maxError }) => modelError <= maxError).text;
}

function describeRefits({ steps, settings }) {
  return steps > settings.experience_capacity
    ? "The experience no longer holds every step, so the agent keeps these bins."
    : "The agent chooses its bins again whenever its steps double, as long as its experience holds every step.";
}

function describeExperience({ experience, settings }) {
  return `${formatCount(experience)} of at most ${pluralize(settings.experience_capacity, "transition")}`;
}

function describePlan({ steps, planned_at: plannedAt, model_error: modelError }) {
  if (plannedAt === null) return { "Last plan": "none" };
  return {
    "Last plan": `at step ${formatCount(plannedAt)}, ${pluralize(steps - plannedAt, "step")} ago`,
    "Model error": `${modelError < 0.001 ? "under 0.1%" : formatSmallPercent(modelError)} of the variance`,
  };
}

function describeFittedBins({ fitted_bins: bins, settings }) {
  if (!bins) return { Bins: "none, so every state is exact" };
  const tilings = settings.fitted_tilings > 1 ? `, in ${settings.fitted_tilings} tilings` : "";
  const describeBin = (bin) =>
    !bin ? "exact" : bin.ignore ? "ignored" : `width ${formatRounded(bin.width)}${tilings}`;
  const describeField = (path) => [getFieldName(bins, path), describeBin(getAtPath(bins, path))];
  const otherFields = Array.isArray(bins) ? [] : [["Any other field", "exact"]];
  return Object.fromEntries([...listFieldPaths(bins).map(describeField), ...otherFields]);
}
