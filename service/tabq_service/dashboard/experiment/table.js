// The table of an experiment's groups: their parameters, and the mean of each score.

import { getParam } from "../shared/url-state.js";
import { getAgentLink } from "../shared/agent-info.js";
import { html } from "../shared/dom.js";
import { compareValues, formatCount, pluralize, formatNumber, truncateText } from "../shared/format.js";
import { MEASURES, getRecentMean } from "../shared/measures.js";
import { summarizeValues } from "../shared/statistics.js";
import { formatParameter } from "./groups.js";

const MAX_PARAMETER_LENGTH = 80;

/** Returns `{key, name, getValue(run), format}` for each column that is averaged over a group. */
export function getScoreColumns(runs, measure) {
  const stored = new Set(runs.flatMap((run) => Object.keys(run.scores)));
  if (runs.every((run) => run.scores.run_steps === run.steps)) stored.delete("run_steps"); // duplicates Steps
  return [
    ...[...stored].map((name) => ({ name, getValue: (run) => run.scores[name], format: formatScore })),
    {
      key: "final",
      name: `${measure} at the end`,
      getValue: (run) => getRecentMean(run.curve, measure).value,
      format: MEASURES[measure].format,
    },
    { name: "Steps", getValue: (run) => run.steps, format: formatCount },
  ];
}

/** Adds `summaries` of `scores` to each group, and sorts by the URL parameter `sort`, which is "key" or "-key". */
export function rankGroups(groups, groupBy, scores) {
  const summarized = groups.map((group) => ({
    ...group,
    summaries: scores.map((score) => summarizeValues(group.runs.map(score.getValue))),
  }));
  const { column, isDescending } = getSortOrder();
  const getCells = (group) => [
    ...groupBy.map((name) => group.parameters[name]),
    group.runs.length,
    ...group.summaries.map(({ mean }) => mean),
  ];
  const columnIndex = getColumns(groupBy, scores).findIndex(({ key }) => key === column);
  return summarized.sort((left, right) => {
    const [first, second] = [getCells(left)[columnIndex] ?? null, getCells(right)[columnIndex] ?? null];
    if (first === null || second === null) return (first === null) - (second === null);
    return isDescending ? compareValues(second, first) : compareValues(first, second);
  });
}

/** `renderToggle` returns a group's checkbox. The group in the URL parameter `open` is expanded into its runs. */
export function renderGroupTable(groups, groupBy, scores, renderToggle) {
  const headings = getColumns(groupBy, scores).map((column, index) => renderHeading(column, index < groupBy.length));
  const rows = groups.flatMap((group) => {
    const isOpen = group.key === getParam("open");
    const parameters = groupBy.map((name) =>
      html("td", { class: "parameter" }, truncateText(formatParameter(group.parameters[name]), MAX_PARAMETER_LENGTH)),
    );
    const runCount = pluralize(group.runs.length, "run");
    const expandCell = html("td", html("button", { "data-open": group.key, "aria-expanded": isOpen }, runCount));
    const means = group.summaries.map((item, index) => renderMeanCell(item, scores[index].format, group.runs.length));
    const row = html("tr", html("td", renderToggle(group)), ...parameters, expandCell, ...means);
    return [row, ...(isOpen ? group.runs.map((run) => renderRunRow(run, groupBy, scores)) : [])];
  });
  return [html("thead", html("tr", html("th", "Show"), ...headings)), html("tbody", ...rows)];
}

/** A column's `key` identifies it in the URL, and does not change with the measure. */
function getColumns(groupBy, scores) {
  return [...[...groupBy, "Runs"].map((name) => ({ name })), ...scores].map(({ name, key = name }) => ({ name, key }));
}

function getSortOrder() {
  const sort = getParam("sort") ?? "";
  return { column: sort.replace(/^-/, ""), isDescending: sort.startsWith("-") };
}

/** The first click sorts a score in descending order, and a parameter in ascending order. */
function renderHeading({ name, key }, isParameter) {
  const { column, isDescending } = getSortOrder();
  const nextIsDescending = column === key ? !isDescending : !isParameter;
  const order = column === key ? { "aria-sort": isDescending ? "descending" : "ascending" } : {};
  const button = html("button", { "data-sort": `${nextIsDescending ? "-" : ""}${key}` }, name);
  return html("th", { class: isParameter ? "parameter" : "", ...order }, button);
}

function renderMeanCell({ size, mean, margin }, format, runCount) {
  const marginText = margin ? ` ± ${format(Number(margin.toPrecision(2)))}` : "";
  const countText = size && size < runCount ? ` in ${pluralize(size, "run")}` : "";
  return html("td", format(mean), html("small", marginText + countText));
}

function renderRunRow(run, groupBy, scores) {
  const link = html("a", { href: getAgentLink(run.id) }, run.id);
  const name = html("th", { scope: "row", colspan: groupBy.length + 1 }, link);
  return html(
    "tr",
    { class: "run" },
    html("td"),
    name,
    ...scores.map(({ getValue, format }) => html("td", format(getValue(run)))),
  );
}

/** A large score is often a step count, so it is not abbreviated. */
function formatScore(value) {
  return Math.abs(value) >= 1000 && Math.abs(value) < 1e12 ? formatCount(value) : formatNumber(value);
}
