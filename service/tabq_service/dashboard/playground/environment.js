// An environment that follows a transition table from tabq_core.tasks.

import { toJson } from "../shared/json.js";

export class GridEnvironment {
  constructor(task) {
    this.task = task;
    this.outcomesByState = new Map(task.transitions.map(([state, results]) => [toJson(state), results]));
    this.reset();
  }

  reset() {
    this.state = this.task.starts[0];
    this.elapsedSteps = 0;
  }

  /** Returns the transition, in the form that `step` takes. */
  step(action) {
    const { state, task } = this;
    // The grid world is deterministic, so an action has one outcome.
    const [[, next_state, reward, terminated]] = this.outcomesByState.get(toJson(state))[task.actions.indexOf(action)];
    this.state = next_state;
    this.elapsedSteps += 1;
    return {
      state,
      action,
      reward,
      next_state,
      terminated,
      truncated: !terminated && this.elapsedSteps >= task.time_limit,
    };
  }
}
