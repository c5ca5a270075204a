// The code samples that an empty service shows.

import { updateChildren } from "../shared/dom.js";
import { getStoredToken } from "../shared/token.js";

export function showFirstSteps({ shell, python, tokenNote }) {
  tokenNote.hidden = !getStoredToken();
  const curl = getStoredToken() ? 'curl -H "Authorization: Bearer $TABQ_TOKEN"' : "curl";
  const url = `${location.origin}/v1/agents/first`;
  updateChildren(
    shell,
    `${curl} -X PUT ${url} \\
  -d '{"actions": ["left", "right"]}'
${curl} ${url}/step \\
  -d '{"state": 0, "action": "right", "reward": 1, "next_state": 1}'`,
  );
  updateChildren(
    python,
    `import tabq

client = tabq.Client("${location.origin}")
agent = client.create_agent("first", actions=["left", "right"])
agent.step(state=0, action="right", reward=1, next_state=1)`,
  );
}
