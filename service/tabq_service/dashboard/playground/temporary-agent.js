// The playground's temporary agents. Each has a random id, and is deleted after use.

import { getAgentPath, getJson, sendRequest, recoverFrom } from "../shared/api.js";

const PREFIX = "tabq-playground:";
const TEMPORARY_ID_PATTERN = new RegExp(`^${PREFIX}(\\d{10})-[0-9a-f]{8}$`);
const ABANDONED_AFTER_SECONDS = 24 * 3600;

const pendingDeletions = new Set(); // this tab's agents; a failed deletion is retried

/** Deletes this tab's previous agent, and returns the id of a new one. */
export async function createTemporaryAgent(settings) {
  const now = Math.floor(Date.now() / 1000);
  await Promise.all([deleteTemporaryAgents(), deleteAbandoned(now)]);
  const [random] = crypto.getRandomValues(new Uint32Array(1));
  const id = `${PREFIX}${now}-${random.toString(16).padStart(8, "0")}`;
  pendingDeletions.add(id); // before the request, which can time out and still succeed
  await sendRequest("PUT", getAgentPath(id), settings);
  return id;
}

export function deleteTemporaryAgents() {
  return Promise.all([...pendingDeletions].map(deleteAgent));
}

async function deleteAgent(id) {
  await sendRequest("DELETE", getAgentPath(id)).catch(recoverFrom([403, 404]));
  pendingDeletions.delete(id);
}

/** Deletes the agents that crashed tabs left behind. */
async function deleteAbandoned(now) {
  const { agents } = await getJson("/v1/agents", { prefix: PREFIX, limit: 20 });
  const abandoned = agents.filter(({ id }) => now - TEMPORARY_ID_PATTERN.exec(id)?.[1] > ABANDONED_AFTER_SECONDS);
  await Promise.all(abandoned.map(({ id }) => deleteAgent(id)));
}
