// The experiments that the service has: the prefixes of its agents' ids.

import { buildLink } from "../shared/url-state.js";
import { getExperimentPrefix } from "../shared/agent-info.js";
import { getJson } from "../shared/api.js";
import { cloneTemplate, html, updateChildren } from "../shared/dom.js";
import { startPolling } from "../shared/polling.js";

const AGENTS_PER_REQUEST = 100;
const MAX_REQUESTS = 30;
const MAX_ID_LENGTH = 128;

export function createExperimentsPage(signal) {
  const page = cloneTemplate("experiments-page");

  function draw({ prefixes, isComplete }) {
    const renderEntry = (prefix) =>
      html("a", { class: "card", href: buildLink("experiments", { prefix }) }, prefix.slice(0, -1));
    updateChildren(page.list, ...prefixes.map(renderEntry));
    page.none.hidden = prefixes.length > 0;
    page.more.hidden = isComplete;
  }

  page.open.addEventListener("submit", (event) => {
    event.preventDefault();
    location.hash = buildLink("experiments", { prefix: page.prefix.value.trim() });
  });
  startPolling(page.root, signal, loadPrefixes, draw);
  return page.root;
}

/** The listing is sorted by id, so a cursor past an experiment's last possible id skips its remaining agents. */
async function loadPrefixes() {
  const prefixes = new Set();
  let after = "";
  for (let requestCount = 0; requestCount < MAX_REQUESTS && after !== null; requestCount++) {
    const { agents, cursor } = await getJson("/v1/agents", { cursor: after, limit: AGENTS_PER_REQUEST });
    const found = agents.map(getExperimentPrefix);
    for (const prefix of found.filter(Boolean)) prefixes.add(prefix);
    after = cursor && (found.at(-1) ? found.at(-1).padEnd(MAX_ID_LENGTH, "z") : cursor);
  }
  return { prefixes: [...prefixes], isComplete: after === null };
}
