// Learns to walk from cell 0 to cell 4. Run: node corridor.mjs
import { connect } from "./service.mjs";

const sendRequest = connect("corridor:javascript");
const getMask = (cell) => [cell > 0, true];

await sendRequest("PUT", "", { actions: ["left", "right"], alpha: 1, epsilon: 0.1, gamma: 0.9 });
let steps = 0;
for (let episode = 0; episode < 20; episode++) {
  let cell = 0;
  let { action } = await sendRequest("POST", "/act", { state: cell, mask: getMask(cell) });
  for (let moves = 1; action !== null; moves++, steps++) {
    const next = action === "right" ? cell + 1 : cell - 1;
    const reply = await sendRequest("POST", "/step", {
      state: cell,
      action,
      reward: -0.03125,
      next_state: next,
      next_mask: getMask(next),
      terminated: next === 4,
      truncated: moves === 10,
    });
    cell = next;
    action = reply.next_action;
  }
}
console.log(`Learned from ${steps} steps.`);
