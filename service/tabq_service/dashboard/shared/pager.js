// Pagination buttons.

import { setParams } from "./url-state.js";
import { html } from "./dom.js";

/** `setTargets` takes the URL parameters of the previous and the next page; a falsy target disables its button. */
export function createPager(noun, onNavigate) {
  let targets = [];
  const back = html("button", { "aria-label": `Previous ${noun}` }, "←");
  const forward = html("button", { "aria-label": `Next ${noun}` }, "→");
  const root = html("span", { class: "row pager", hidden: "" }, back, forward);

  function setTargets(previous, next) {
    targets = [previous, next];
    // Not `disabled`, which would drop the keyboard's focus on the last page.
    back.ariaDisabled = !previous;
    forward.ariaDisabled = !next;
    root.hidden = !previous && !next;
  }

  function navigateTo(target) {
    if (!target) return;
    setParams(target);
    onNavigate();
  }

  back.addEventListener("click", () => navigateTo(targets[0]));
  forward.addEventListener("click", () => navigateTo(targets[1]));
  return { root, setTargets };
}
