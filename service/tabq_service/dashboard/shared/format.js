// Formatting of numbers, labels and settings.

import { isObject, toJson } from "./json.js";

const EMPTY_VALUE = "–";

function createFormatter(options) {
  const format = new Intl.NumberFormat("en-US", { signDisplay: "negative", ...options }).format;
  return (value) => (value == null ? EMPTY_VALUE : format(value).replaceAll("-", "−"));
}

export const formatCount = createFormatter({ maximumFractionDigits: 0 });
export const formatCompact = createFormatter({ notation: "compact", maximumSignificantDigits: 3 });
export const formatPercent = createFormatter({ style: "percent" });
export const formatSmallPercent = createFormatter({ style: "percent", maximumSignificantDigits: 2 });
export const formatThreeDecimals = createFormatter({ minimumFractionDigits: 3, maximumFractionDigits: 3 });
const formatScientific = createFormatter({ notation: "scientific", maximumSignificantDigits: 3 });
const formatDecimal = createFormatter({ maximumSignificantDigits: 4 });

/** Uses scientific notation outside [1e-3, 1e6). */
export function formatNumber(value) {
  const size = Math.abs(value);
  return size && (size < 1e-3 || size >= 1e6) ? formatScientific(value).toLowerCase() : formatDecimal(value);
}

export function formatRounded(value, digits = 3) {
  return formatNumber(value && Number(value.toPrecision(digits)));
}

export function pluralize(amount, noun) {
  return `${formatCount(amount)} ${noun}${amount === 1 ? "" : "s"}`;
}

export function formatPageRange(offset, shown, total) {
  return `${shown ? `${formatCount(offset + 1)}–${formatCount(offset + shown)}` : 0} of ${formatCount(total)}`;
}

export function formatTime(date) {
  const isToday = date.toDateString() === new Date().toDateString();
  return isToday ? date.toLocaleTimeString() : date.toLocaleString();
}

export function truncateText(text, length) {
  return text.length > length ? `${text.slice(0, length)}…` : text;
}

/** A string is unquoted, unless it is blank or parses as a number. */
export function formatLabel(action) {
  return typeof action === "string" && Number.isNaN(Number(action)) ? action : toJson(action);
}

const SCHEDULE_FORMATTERS = {
  linear: ({ over, per }) => `over ${pluralize(over, per)}`,
  exponential: ({ factor, per }) => `× ${factor} per ${per}`,
  power: ({ exponent, per }) => `power ${exponent} per ${per}`,
};

export function formatSetting(value) {
  if (Array.isArray(value)) return value.map(formatSetting).join(", ");
  if (!isObject(value)) return formatLabel(value);
  if (value.kind in SCHEDULE_FORMATTERS)
    return `${value.start} → ${value.end}, ${SCHEDULE_FORMATTERS[value.kind](value)}`;
  if (value.count > 0) return `${value.count} from ${formatRounded(value.low, 4)} to ${formatRounded(value.high, 4)}`;
  return Object.entries(value)
    .map(([name, inner]) => `${name} ${formatSetting(inner)}`)
    .join("; ");
}

const compareNaturally = new Intl.Collator("en", { numeric: true }).compare;

/** Comparator: numbers in numeric order, then other values in natural order of their JSON. */
export function compareValues(left, right) {
  const [oneIsNumber, otherIsNumber] = [typeof left === "number", typeof right === "number"];
  if (oneIsNumber && otherIsNumber) return left - right;
  return otherIsNumber - oneIsNumber || compareNaturally(toJson(left), toJson(right));
}
