// Calls to one agent, with a token and retries.
import { setTimeout as sleep } from "node:timers/promises";

const RETRY_STATUSES = [408, 502, 503, 504];

export function connect(id) {
  const agent = `${process.env.TABQ_URL ?? "http://127.0.0.1:8700"}/v1/agents/${id}`;
  return (method, path, fields) => sendRequest(method, agent + path, fields);
}

async function sendRequest(method, url, fields) {
  // One key for every attempt, so a step is learned once.
  const headers = { Authorization: `Bearer ${process.env.TABQ_TOKEN ?? ""}`, "Idempotency-Key": crypto.randomUUID() };
  const body = JSON.stringify(fields);
  for (let attempt = 1; ; attempt++) {
    let response, text;
    try {
      response = await fetch(url, { method, headers, body, signal: AbortSignal.timeout(10_000) });
      text = await response.text();
      if (RETRY_STATUSES.includes(response.status)) throw new Error(text);
    } catch (error) {
      if (attempt === 10) throw error;
      await sleep(200 * attempt);
      continue;
    }
    if (!response.ok) throw new Error(text);
    return JSON.parse(text);
  }
}
