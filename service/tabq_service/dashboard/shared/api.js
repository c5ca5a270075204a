// Requests to the service.

import { parseExactly } from "./json.js";
import { promptForToken, getStoredToken } from "./token.js";

const TIMEOUT_SECONDS = 10;

export function getAgentPath(id) {
  return `/v1/agents/${encodeURIComponent(id)}`;
}

export function getJson(path, query = {}) {
  return sendRequest("GET", `${path}?${new URLSearchParams(query)}`);
}

export async function loadHistory(id) {
  return (await getJson(`${getAgentPath(id)}/history`)).points;
}

/** Returns the parsed response. Throws an Error that has the response's `status`, if there was a response. */
export async function sendRequest(method, path, body) {
  const token = getStoredToken();
  const { response, text } = await fetchText(method, path, body, token).catch((error) => {
    const timedOut = error.name !== "TypeError";
    throw new Error(`The service ${timedOut ? `did not answer in ${TIMEOUT_SECONDS} s` : "cannot be reached"}.`);
  });
  if (response.status === 401) {
    await promptForToken(token);
    return sendRequest(method, path, body);
  }
  const isJson = response.headers.get("Content-Type")?.includes("json"); // a proxy's error page is HTML
  const reply = isJson ? parseExactly(text) : null;
  if (response.ok) return reply;
  const error = new Error(reply?.detail ?? `The service answered ${response.status}.`);
  throw Object.assign(error, { status: response.status });
}

/** Returns a `catch` handler that maps an error with one of `statuses` to `value`, and rethrows any other. */
export function recoverFrom(statuses, value) {
  return (error) => {
    if (!statuses.includes(error.status)) throw error;
    return value;
  };
}

/** The timeout includes the response body, since a proxy can stall after the headers. */
async function fetchText(method, path, body, token) {
  const response = await fetch(path, {
    method,
    body: JSON.stringify(body),
    headers: token ? { Authorization: `Bearer ${token}` } : {},
    cache: "no-store",
    keepalive: method === "DELETE", // the playground deletes its agent during page unload
    signal: AbortSignal.timeout(TIMEOUT_SECONDS * 1000),
  });
  return { response, text: await response.text() };
}
