// The fast loop for an agent with bins. It learns to move a continuous position in [0, 1] to a target in the middle.
// Run: node bins.mjs
import { sampleAction } from "./policy.mjs";
import { connect } from "./service.mjs";

const [BIN_COUNT, BATCH_COUNT, BATCH_SIZE] = [20, 40, 500];
const [TARGET, TOLERANCE, SPEED] = [0.5, 0.05, 0.05];
const [LEFT, UNIFORM] = [0, [0.5, 0.5]];

// The policy is cached for the midpoints of a grid. Its cells must not be wider than the agent's bins.
const roundToGrid = (position) => (Math.min(Math.floor(position * BIN_COUNT), BIN_COUNT - 1) + 0.5) / BIN_COUNT;

const sendRequest = connect("line:javascript");
// -10 is the value of never arriving, with a reward of -1 per step and gamma 0.9.
await sendRequest("PUT", "", { actions: 2, bins: [{ low: 0, high: 1, count: BIN_COUNT }], gamma: 0.9, initial_q: -10 });

const policy = new Map();
let state = Math.random();
for (let batch = 0; batch < BATCH_COUNT; batch++) {
  const transitions = Array.from({ length: BATCH_SIZE }, () => {
    const action = sampleAction(policy.getOrInsert(roundToGrid(state), UNIFORM));
    const distance = SPEED * (0.5 + Math.random());
    const next_state = Math.min(1, Math.max(0, state + (action === LEFT ? -distance : distance)));
    const transition = { state, action, reward: -1, next_state, terminated: Math.abs(next_state - TARGET) < TOLERANCE };
    state = transition.terminated ? Math.random() : next_state;
    return transition;
  });
  // The agent learns from the exact positions. Only the policy lookups are rounded.
  const policy_for = [...policy.keys()];
  const reply = await sendRequest("POST", "/transitions", { transitions, policy_for, omit_rows: true });
  policy_for.forEach((position, index) => policy.set(position, reply.policy[index]));
}
console.log(`Learned from ${BATCH_COUNT * BATCH_SIZE} steps.`);
