// An experiment as CSV files.

import { html } from "../shared/dom.js";
import { toJson } from "../shared/json.js";

export function buildCurvesCsv({ lines, groupBy }) {
  const getPoint = (line, index) =>
    [line.steps, line.sizes, line.values, line.low, line.high].map((column) => column[index]);
  const rows = lines.flatMap((line) =>
    line.steps.map((_, index) => [...getParameterValues(line, groupBy), ...getPoint(line, index)]),
  );
  return buildCsv([...groupBy, "steps", "runs", "mean", "low", "high"], rows);
}

export function buildGroupsCsv({ groups, groupBy, scores }) {
  const getInterval = ({ mean, margin }) =>
    margin === null ? [mean, null, null] : [mean, mean - margin, mean + margin];
  const rows = groups.map((group) => [
    ...getParameterValues(group, groupBy),
    group.runs.length,
    ...group.summaries.flatMap(getInterval),
  ]);
  return buildCsv(
    [...groupBy, "runs", ...scores.map(getColumnName).flatMap((name) => [name, `${name}_low`, `${name}_high`])],
    rows,
  );
}

export function buildRunsCsv({ runs, varying, scores }) {
  const rows = runs.map((run) => [
    run.id,
    ...getParameterValues(run, varying),
    ...scores.map((score) => score.getValue(run)),
  ]);
  return buildCsv(["id", ...varying, ...scores.map(getColumnName)], rows);
}

export function downloadBlob(blob, name) {
  const href = URL.createObjectURL(blob);
  html("a", { href, download: name.replace(/[^\w.]+/g, "-") }).click();
  URL.revokeObjectURL(href);
}

function getParameterValues({ parameters }, names) {
  return names.map((name) => parameters[name]);
}

function getColumnName({ name }) {
  return name.toLowerCase().replaceAll(" ", "_");
}

function buildCsv(header, rows) {
  return new Blob(
    [header, ...rows].map((row) => `${row.map(escapeCell).join()}\r\n`),
    { type: "text/csv" },
  );
}

/** Prefixes an apostrophe to text that a spreadsheet would evaluate as a formula. */
function escapeCell(value) {
  if (value == null) return "";
  const text = typeof value === "string" ? value.replace(/^(?=\s*[=+\-@]|[\t\r])/, "'") : toJson(value);
  return /[",;\t\r\n]/.test(text) ? `"${text.replaceAll('"', '""')}"` : text;
}
