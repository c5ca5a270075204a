// Learns to cross a slippery grid. It acts from the agent's probabilities, and sends its transitions as columns.
// Run: node fast.mjs [STEPS] [step]. With `step` it makes a request for each move instead, for comparison.
import { sampleAction } from "./policy.mjs";
import { connect } from "./service.mjs";

const [WIDTH, HEIGHT, SLIP, TIME_LIMIT] = [25, 20, 0.1, 200];
const GOAL = WIDTH * HEIGHT - 1;
const [UP, RIGHT, DOWN, LEFT] = [0, 1, 2, 3];
const UNIFORM = [0.25, 0.25, 0.25, 0.25]; // the policy in a state that has no row yet
const [MIN_BATCH_SIZE, MAX_BATCH_SIZE] = [500, 20_000];

// The simulator: `step` takes an action and returns the transition, and a new episode follows each end.
function createGrid() {
  const sampleStart = () => Math.floor(Math.random() * GOAL);
  let moves = 0;
  return {
    state: sampleStart(),
    step(action) {
      const state = this.state;
      const direction = Math.random() < SLIP ? sampleAction(UNIFORM) : action;
      const x = Math.min(WIDTH - 1, Math.max(0, (state % WIDTH) + (direction === RIGHT) - (direction === LEFT)));
      const row = Math.floor(state / WIDTH);
      const y = Math.min(HEIGHT - 1, Math.max(0, row + (direction === DOWN) - (direction === UP)));
      const next_state = y * WIDTH + x;
      const [terminated, truncated] = [next_state === GOAL, ++moves === TIME_LIMIT];
      if (terminated || truncated) moves = 0;
      this.state = moves ? next_state : sampleStart();
      return { state, action, reward: -1, next_state, terminated, truncated };
    },
  };
}

async function runBatchLoop(sendRequest, env, steps) {
  const policy = new Map();
  const updatePolicy = ({ rows }) => rows.forEach((row) => policy.set(row.state, row.probabilities));
  for (let cursor = ""; cursor !== null; ) {
    const page = await sendRequest("GET", `/table?probabilities=true&cursor=${cursor}`);
    updatePolicy(page);
    cursor = page.cursor;
  }
  // The policy is constant within a batch, so batches begin small, while it changes fast.
  for (let done = 0; done < steps; ) {
    const count = Math.min(steps - done, Math.max(MIN_BATCH_SIZE, Math.ceil(done / 4)), MAX_BATCH_SIZE);
    const columns = { state: [], action: [], reward: [], next_state: [], terminated: [], truncated: [] };
    for (let index = 0; index < count; index++) {
      const transition = env.step(sampleAction(policy.get(env.state) ?? UNIFORM));
      columns.state.push(transition.state);
      columns.action.push(transition.action);
      columns.reward.push(transition.reward);
      columns.next_state.push(transition.next_state);
      columns.terminated.push(+transition.terminated); // 0 and 1 are shorter than false and true
      columns.truncated.push(+transition.truncated);
    }
    updatePolicy(await sendRequest("POST", "/transitions", { columns, probabilities: true }));
    done += count;
  }
}

async function runStepLoop(sendRequest, env, steps) {
  for (let done = 0, action = null; done < steps; done++) {
    action ??= (await sendRequest("POST", "/act", { state: env.state })).action;
    action = (await sendRequest("POST", "/step", env.step(action))).next_action;
  }
}

const [steps, loop] = [Number(process.argv[2] ?? 500_000), process.argv[3] === "step" ? runStepLoop : runBatchLoop];
const sendRequest = connect("grid:javascript");
// -100 is the value of never arriving. From 0, a bad move would look best, and be repeated until its batch ends.
await sendRequest("PUT", "", { actions: 4, initial_q: -100 });
const startTime = performance.now();
await loop(sendRequest, createGrid(), steps);
console.log(`Learned from ${steps} steps in ${((performance.now() - startTime) / 1000).toFixed(3)} s.`);
