// Learns to drive a car up a hill, from raw positions and velocities. Run: node mountain-car.mjs
import { connect } from "./service.mjs";

const sendRequest = connect("car:javascript");
const clamp = (value, low, high) => Math.min(high, Math.max(low, value));

// The engine is too weak to climb directly, so the car must first swing back. Actions push left, not at all, or right.
function simulate([position, velocity], action) {
  velocity = clamp(velocity + 0.001 * (action - 1) - 0.0025 * Math.cos(3 * position), -0.07, 0.07);
  position = Math.max(-1.2, position + velocity);
  return [position, position === -1.2 ? 0 : velocity];
}

await sendRequest("PUT", "", { actions: 3, algorithm: "dyna_q" });
let steps = 0;
for (let episode = 0; steps < 3000; episode++) {
  let state = [-0.6 + 0.2 * ((episode * 0.618) % 1), 0];
  let { action } = await sendRequest("POST", "/act", { state, seed: 0 });
  let length = 0;
  while (action !== null) {
    const next_state = simulate(state, action);
    const outcome = { reward: -1, next_state, terminated: next_state[0] >= 0.5, truncated: ++length === 200 };
    ({ next_action: action } = await sendRequest("POST", "/step", { state, action, ...outcome, seed: 0 }));
    state = next_state;
  }
  steps += length;
  console.log(`Episode ${episode} took ${length} steps.`);
}
