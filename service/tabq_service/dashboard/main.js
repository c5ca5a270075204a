// Client-side router. The route is in the URL fragment, so the service serves a single HTML page.

import { createAgentPage } from "./agent/page.js";
import { createAgentsPage } from "./agents/page.js";
import { createExperimentsPage } from "./experiment/list.js";
import { createExperimentPage } from "./experiment/page.js";
import { createPlaygroundPage } from "./playground/page.js";
import { getParam, getRoute } from "./shared/url-state.js";
import { clearErrors } from "./shared/error-banner.js";

const main = document.querySelector("main");
let pageController = new AbortController();

/** `previousHash` is the URL fragment of the previous page, or "" on the first load. */
function showPage(previousHash) {
  pageController.abort();
  pageController = new AbortController();
  clearErrors();

  const { page, id } = getRoute();
  const section = ["experiments", "playground"].includes(page) ? page : "agents";
  main.replaceChildren(createPage(section, id, previousHash, pageController.signal));
  document.title = `${main.querySelector("h1").textContent} · tabq`;
  for (const link of document.querySelectorAll("nav a"))
    link.ariaCurrent = link.hash === `#/${section}` ? "page" : null;
}

function createPage(section, id, previousHash, signal) {
  if (section === "playground") return createPlaygroundPage(signal);
  if (section === "agents") return id ? createAgentPage(id, previousHash, signal) : createAgentsPage(signal);
  return getParam("prefix") === null ? createExperimentsPage(signal) : createExperimentPage(getParam("prefix"), signal);
}

addEventListener("hashchange", ({ oldURL }) => {
  showPage(new URL(oldURL).hash);
  main.focus({ preventScroll: true }); // the focused link may have been removed
  scrollTo(0, 0);
});
showPage("");
