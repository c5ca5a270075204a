// The page of one agent. The view is recreated when the agent's incarnation changes.

import { buildLink, setParams } from "../shared/url-state.js";
import { getExperimentPrefix } from "../shared/agent-info.js";
import { getAgentPath, getJson } from "../shared/api.js";
import { cloneTemplate } from "../shared/dom.js";
import { startPolling } from "../shared/polling.js";
import { FIRST_PAGE } from "./table-card.js";
import { createAgentView } from "./view.js";

export function createAgentPage(id, previousHash, signal) {
  const page = cloneTemplate("agent-page");
  const refresh = startPolling(page.root, signal, load, draw);
  let current = null;

  function getView({ incarnation }) {
    if (incarnation === current?.incarnation) return current.view;
    if (current) setParams(FIRST_PAGE);
    current?.controller.abort();
    const controller = new AbortController();
    current = { incarnation, controller, view: createAgentView(refresh, AbortSignal.any([signal, controller.signal])) };
    return current.view;
  }

  async function load() {
    const agent = await getJson(getAgentPath(id));
    const view = getView(agent);
    const loaded = await view.load(agent);
    // The counters that come with the rows are of the same plan as they are.
    return loaded ? { agent: loaded.chunk.agent, view, loaded } : load();
  }

  function draw({ agent, view, loaded }) {
    if (!view.root.isConnected) page.view.replaceChildren(view.root);
    view.draw(agent, loaded);
    page.experiment.hidden = !agent.settings.labels.experiment;
    page.experiment.href = buildLink("experiments", { prefix: getExperimentPrefix(agent) });
  }

  page.title.textContent = id;
  if (/^#\/(agents\?|experiments|playground)/.test(previousHash))
    Object.assign(page.back, { href: previousHash, textContent: "← Back" });
  return page.root;
}
