// An agent's steps per second, measured between polls.

import { html } from "./dom.js";
import { formatCount, formatRounded } from "./format.js";

const MIN_INTERVAL_SECONDS = 1; // a shorter interval gives a noisy rate

/** Returns a function that takes each polled state of an agent, and returns an element with its rate. */
export function createRateMeter() {
  let lastIncrease = null;
  let reading = null;

  function measureRate({ steps, incarnation }, at) {
    if (!lastIncrease || incarnation !== lastIncrease.incarnation) {
      lastIncrease = { incarnation, steps, at };
      return { at, text: "–" };
    }
    if (at - reading.at < MIN_INTERVAL_SECONDS) return reading;
    const elapsedSeconds = at - lastIncrease.at;
    if (steps > lastIncrease.steps) {
      const speed = (steps - lastIncrease.steps) / elapsedSeconds;
      // A rate below 1 stays displayed until the next step is overdue.
      lastIncrease = { incarnation, steps, at, overdueAt: speed < 1 ? at + 1.5 * elapsedSeconds : at };
      return { at, isLive: true, text: speed < 10 ? formatRounded(speed, 2) : formatCount(speed) };
    }
    if (at < lastIncrease.overdueAt) return reading;
    return {
      at,
      text: `none in ${elapsedSeconds < 120 ? `${formatCount(elapsedSeconds)} s` : `${Math.floor(elapsedSeconds / 60)} min`}`,
    };
  }

  return (agent) => {
    reading = measureRate(agent, performance.now() / 1000);
    return html("span", { class: reading.isLive ? "speed live" : "speed muted" }, reading.text);
  };
}
