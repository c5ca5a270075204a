// Returns an action index, sampled from `probabilities`.
export function sampleAction(probabilities) {
  let remainder = Math.random();
  const action = probabilities.findIndex((probability) => (remainder -= probability) < 0);
  return action >= 0 ? action : probabilities.findLastIndex((probability) => probability > 0); // the sum is rounded
}
