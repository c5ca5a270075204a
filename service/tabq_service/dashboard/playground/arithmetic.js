// The arithmetic of one update. All results come from the service's response.

import { html } from "../shared/dom.js";
import { formatNumber, formatThreeDecimals } from "../shared/format.js";
import { toJson } from "../shared/json.js";

export function describeStep({ state, action, next_state, explored }) {
  return `${toJson(state)} ${action} to ${toJson(next_state)}, ${explored ? "exploring" : "greedy"}`;
}

/** Before the first step, `update` is null and only the formulas show. */
export function renderArithmetic(update) {
  const { reward, continuation, target, old_q, td_error, new_q, terminated, settings } = update ?? {};
  const { alpha, gamma } = settings ?? {};
  const renderLine = (name, formula, sum, result) =>
    html(
      "div",
      html("span", name, html("small", formula)),
      html("code", update ? `${sum} =` : ""),
      html("strong", formatThreeDecimals(result)),
    );
  return [
    renderLine("Continuation", "best next Q, or 0 at the end", terminated ? "the end" : "max Q", continuation),
    renderLine(
      "Target",
      "reward + γ × continuation",
      `${formatNumber(reward)} + ${gamma} × ${formatOperand(continuation)}`,
      target,
    ),
    renderLine("TD error", "target − old Q", `${formatThreeDecimals(target)} − ${formatOperand(old_q)}`, td_error),
    renderLine(
      "New Q",
      "old Q + α × TD error",
      `${formatThreeDecimals(old_q)} + ${alpha} × ${formatOperand(td_error)}`,
      new_q,
    ),
  ];
}

function formatOperand(value) {
  return value < 0 ? `(${formatThreeDecimals(value)})` : formatThreeDecimals(value);
}
