// Polling, with an indication of stale data.

import { formatTime } from "./format.js";
import { reportError } from "./error-banner.js";

const POLL_INTERVAL_MS = 1500;
const STALE_TIMEOUT_MS = 3000;

/**
 * Calls `draw(await load())` every `intervalMs`, while the tab is visible and until `signal` aborts.
 * After an error or a timeout, `root` has the class "stale" and the banner gives the time of the last update.
 * Returns a function that refreshes immediately and discards the result of any load in progress.
 */
export function startPolling(root, signal, load, draw, intervalMs = POLL_INTERVAL_MS) {
  let timer;
  let latestRequestId = 0;
  let drawnAt = null;
  let errorMessage = null;

  function setError(message) {
    errorMessage = message;
    root.classList.toggle("stale", Boolean(message));
    reportError(root, message, drawnAt && `What you see is from ${formatTime(drawnAt)}.`);
  }

  async function refresh() {
    clearTimeout(timer);
    if (signal.aborted || document.hidden) return;
    const requestId = ++latestRequestId;
    const isSuperseded = () => requestId !== latestRequestId || signal.aborted;
    timer = setTimeout(() => isSuperseded() || setError(errorMessage ?? "Waiting for the service."), STALE_TIMEOUT_MS);
    try {
      const loaded = await load();
      if (isSuperseded()) return;
      draw(loaded);
      drawnAt = new Date();
      setError(null);
    } catch (error) {
      if (isSuperseded()) return;
      setError(error.message);
    }
    clearTimeout(timer);
    timer = setTimeout(refresh, errorMessage ? POLL_INTERVAL_MS : intervalMs);
  }

  document.addEventListener("visibilitychange", refresh, { signal });
  queueMicrotask(refresh); // deferred until the caller has stored the return value
  return refresh;
}
