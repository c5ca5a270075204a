// Admits jobs to three servers. A job pays when it finishes, so rewards arrive out of order. Run: node admission.mjs
import { connect } from "./service.mjs";

const SERVERS = 3; // each finishes one job per unit of time, on average
const KINDS = { small: { rate: 3, price: 1 }, large: { rate: 2, price: 6 } };
const ARRIVAL_RATE = KINDS.small.rate + KINDS.large.rate;
const ARRIVALS = 3000;

const sendRequest = connect("admission:javascript");
const drawDelay = (rate) => -Math.log(1 - Math.random()) / rate;

await sendRequest("PUT", "?replace=true", { actions: ["reject", "accept"], objective: "average_reward" });
const running = []; // in the order in which they finish
let time = 0;
let overtakingCount = 0;
for (let arrival = 0; arrival < ARRIVALS; arrival++) {
  time += drawDelay(ARRIVAL_RATE);
  while (running[0]?.finishTime < time) {
    const job = running.shift();
    overtakingCount += running.some((other) => other.arrival < job.arrival);
    await sendRequest("POST", "/reward", { decision_id: job.decision_id, reward: job.price });
  }
  const kind = Math.random() * ARRIVAL_RATE < KINDS.small.rate ? "small" : "large";
  const state = { busy: running.length, kind };
  const mask = [true, running.length < SERVERS];
  const { action, decision_id } = await sendRequest("POST", "/decide", { state, mask, time, seed: arrival });
  if (action === "reject") {
    await sendRequest("POST", "/reward", { decision_id, reward: 0 });
  } else {
    running.push({ decision_id, arrival, price: KINDS[kind].price, finishTime: time + drawDelay(1) });
    running.sort((first, second) => first.finishTime - second.finishTime);
  }
}

// Under any policy, the number of busy servers is a birth-death chain, whose stationary weights give the exact rate.
function computeRewardRate(accepts) {
  let [weight, totalWeight, totalReward] = [1, 1, 0];
  for (let busy = 0; busy < SERVERS; busy++) {
    const accepted = Object.entries(KINDS).flatMap(([kind, job]) => (accepts(busy, kind) ? [job] : []));
    totalReward += weight * accepted.reduce((sum, job) => sum + job.rate * job.price, 0);
    weight *= accepted.reduce((sum, job) => sum + job.rate, 0) / (busy + 1);
    totalWeight += weight;
  }
  return totalReward / totalWeight;
}

// A policy is one bit for each state with a free server.
const getBit = (busy, kind) => 1 << (2 * busy + (kind === "large"));
const rates = Array.from({ length: 4 ** SERVERS }, (_, bits) =>
  computeRewardRate((busy, kind) => bits & getBit(busy, kind)),
);
const { rows } = await sendRequest("GET", "/table");
const learned = rows.reduce((bits, { state, best }) => bits | (best === "accept" && getBit(state.busy, state.kind)), 0);
console.log(`${overtakingCount} rewards overtook an earlier decision's.`);
console.log(`Accepting every job: ${rates.at(-1).toFixed(3)} per unit of time`);
console.log(`The learned policy: ${rates[learned].toFixed(3)}`);
console.log(`The exact optimum: ${Math.max(...rates).toFixed(3)}`);
