// The selection of curves in a chart. A curve keeps its slot, and so its colour, when others are added or removed.

import { getListParam, setParams } from "./url-state.js";
import { COLOURS, renderSwatch } from "./chart.js";
import { html } from "./dom.js";

/** The slots are stored in the URL parameter `name` as a list, in which a free slot is an empty string. */
export function createSelection(name, maxCount) {
  let keys = [];
  const hasCapacity = () => keys.length < maxCount || keys.includes("");

  function storeKeys(chosen) {
    keys = chosen;
    setParams({ [name]: keys.join().replace(/,+$/, "") });
  }

  return {
    /** Returns `{key, colour}` for each key in the URL, or else for the first keys of `defaults`. */
    read(defaults, isValid = () => true) {
      keys = (getListParam(name) ?? defaults).slice(0, maxCount).map((key) => (isValid(key) ? key : ""));
      return keys.map((key, slot) => ({ key, colour: COLOURS[slot] })).filter(({ key }) => key);
    },
    toggle(key) {
      if (keys.includes(key)) storeKeys(keys.map((existing) => (existing === key ? "" : existing)));
      else if (hasCapacity()) storeKeys(keys.includes("") ? keys.with(keys.indexOf(""), key) : [...keys, key]);
    },
    clear: () => storeKeys([]),
    hasCapacity,
  };
}

/** The checkbox that toggles a curve. `colour` is undefined if the curve is hidden. */
export function renderCheckbox(key, name, colour, hasCapacity) {
  const state = { "aria-checked": Boolean(colour), "aria-disabled": !colour && !hasCapacity };
  const appearance = { class: "checkbox", style: `--colour: ${colour ?? "none"}` };
  return html("button", {
    role: "checkbox",
    "aria-label": `Compare ${name}`,
    "data-toggle": key,
    ...state,
    ...appearance,
  });
}

/** A legend entry, which removes its line when clicked. It has a note if the line has no points. */
export function renderLegendEntry({ key, name, colour, title = name, steps }, measure) {
  const attributes = { class: "chip", title, "aria-label": `Remove ${title}`, "data-toggle": key };
  const emptyNote = measure === "Return" ? "no episodes" : "no data";
  const note = steps?.length ? "" : ` (${steps ? emptyNote : "not found"})`;
  return html("button", attributes, renderSwatch(colour), html("span", name + note));
}
