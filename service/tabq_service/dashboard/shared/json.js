// JSON parsing that preserves 64-bit integers, which a JavaScript number would round.

const LONG_INTEGER_PATTERN = /(^|[\s[:,])-?\d{16}/;

/** An unsafe integer is returned as `JSON.rawJSON`, which `JSON.stringify` serializes exactly. */
export function parseExactly(text) {
  return JSON.parse(text, JSON.rawJSON && LONG_INTEGER_PATTERN.test(text) ? reviveLongInteger : undefined);
}

function reviveLongInteger(key, value, { source }) {
  const rounded = typeof value === "number" && !Number.isSafeInteger(value) && /^-?\d+$/.test(source);
  return rounded ? JSON.rawJSON(source) : value;
}

/** States and labels are compared and shown as JSON, in which "1" differs from 1. */
export function toJson(value) {
  return JSON.stringify(value);
}

export function isObject(value) {
  return value !== null && typeof value === "object" && !Array.isArray(value) && !JSON.isRawJSON?.(value);
}
