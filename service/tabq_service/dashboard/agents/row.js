// One agent in the list.

import { getAgentLink, getTriedFraction } from "../shared/agent-info.js";
import { html } from "../shared/dom.js";
import { formatCount, formatPercent } from "../shared/format.js";

export function renderAgentRow(agent, checkbox, speed) {
  const { id, error, settings } = agent;
  if (error)
    return html(
      "tr",
      html("td"),
      html("th", { scope: "row" }, id),
      html("td", { colspan: 5, class: "unreadable" }, error.detail),
    );
  const badge = settings.frozen ? [html("span", { class: "badge" }, "frozen")] : [];
  const name = html("th", { scope: "row" }, html("a", { href: getAgentLink(id) }, id), ...badge);
  const counters = [speed, ...[agent.steps, agent.episodes, agent.states].map(formatCount)].map((shown) =>
    html("td", shown),
  );
  const fraction = getTriedFraction(agent);
  const tried = html("td", formatPercent(fraction), html("progress", { value: fraction, "aria-hidden": true }));
  return html("tr", html("td", checkbox), name, ...counters, tried);
}
