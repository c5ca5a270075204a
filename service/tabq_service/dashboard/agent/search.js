// State search. The query can be JSON, a Python literal or plain text.

import { recoverFrom } from "../shared/api.js";
import { truncateText } from "../shared/format.js";
import { isObject, toJson, parseExactly } from "../shared/json.js";
import { readObservations } from "./observations.js";

const JSON_BY_PYTHON_TOKEN = { "(": "[", ")": "]", "'": '"', True: "true", False: "false", None: "null" };
const disjunctionFormat = new Intl.ListFormat("en", { type: "disjunction" });

/** Sends one request for each interpretation of `text`, since the service rejects some, such as a 65-bit integer. */
export async function findState(text, readRows) {
  const interpretations = getInterpretations(text);
  const found = await Promise.all(
    interpretations.map((state) => readRows({ states: [state] }).catch(recoverFrom([422], { rows: [] }))),
  );
  const rows = found.flatMap((reply) => reply.rows);
  const note = rows.length
    ? `Found ${rows.map((row) => describeState(row.state)).join(" and ")}`
    : `No state is ${disjunctionFormat.format(interpretations.map(describeState))}`;
  return { rows, note };
}

/** For an agent with bins: returns the row of the raw observation in `text`, or the service's reason for rejecting it. */
export async function findObservation(agent, text) {
  const [observation] = getInterpretations(text);
  try {
    return {
      rows: await readObservations(agent, [observation]),
      note: "The values that act gives for this observation",
    };
  } catch (error) {
    return recoverFrom([400, 422], { rows: [], note: error.message })(error);
  }
}

function getInterpretations(text) {
  const fromPython = text
    .replace(/,\s*(?=\))/g, "")
    .replace(/[()']|True|False|None/g, (token) => JSON_BY_PYTHON_TOKEN[token]);
  const interpretations = [tryParse(text) ?? tryParse(fromPython), text, text.trim()].filter((state) => state !== null);
  return [...new Map(interpretations.map((state) => [toJson(state), state])).values()];
}

function tryParse(text) {
  try {
    return parseExactly(text);
  } catch {
    return null;
  }
}

function describeState(state) {
  const kind =
    typeof state === "string" ? "text" : Array.isArray(state) ? "list" : isObject(state) ? "object" : "number";
  return `the ${kind} ${truncateText(toJson(state), 60)}`;
}
