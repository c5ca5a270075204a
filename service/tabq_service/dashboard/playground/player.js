// A simulator's act and step loop, with a cache of the rows in the responses.

import { getAgentPath, sendRequest } from "../shared/api.js";
import { toJson } from "../shared/json.js";
import { createTemporaryAgent } from "./temporary-agent.js";
import { GridEnvironment } from "./environment.js";

const GRID_LABELS = { axes: "[row, column]" };

export class Player {
  id = null; // the first step creates the agent
  lastUpdate = null;
  steps = 0;
  episodes = 0;
  #choice = null;
  #rows = new Map();
  #sentSettings = null;
  #hasEnded = false;
  #mayHaveMissedReply = false;

  /** `controls` has alpha, gamma, epsilon, decay and initial. All but the last may be changed at any time. */
  constructor(task, controls) {
    this.environment = new GridEnvironment(task);
    this.controls = controls;
  }

  getRow(state) {
    const { actions } = this.environment.task;
    const untried = { state, q: actions.map(() => this.controls.initial), visits: actions.map(() => 0) };
    return this.#rows.get(toJson(state)) ?? untried;
  }

  async step() {
    const { controls, environment } = this;
    const settings = await this.#syncSettings();
    const path = getAgentPath(this.id);
    if (this.#mayHaveMissedReply) await this.#reloadTable();
    if (this.#hasEnded) environment.reset();
    const { action, explored } =
      this.#choice ?? (await sendRequest("POST", `${path}/act`, { state: environment.state }));
    const transition = environment.step(action);
    // If the request fails, the next step reloads the table and starts a new episode.
    [this.#choice, this.#hasEnded, this.#mayHaveMissedReply] = [null, true, true];
    const update = await sendRequest("POST", `${path}/step`, transition);

    [this.#hasEnded, this.#mayHaveMissedReply] = [update.next_action === null, false];
    if (this.#hasEnded) {
      this.episodes += 1;
      controls.epsilon *= controls.decay;
    } else {
      this.#choice = { action: update.next_action, explored: update.explored };
    }
    this.steps = update.steps;
    this.lastUpdate = { ...transition, ...update, explored, settings };
    this.#cacheRow(transition, update.q);
  }

  /** Epsilon decays here and not by a schedule, which would count from the first episode and not from now. */
  async #syncSettings() {
    const { alpha, gamma, epsilon, initial } = this.controls;
    const settings = { alpha, gamma, epsilon };
    if (toJson(settings) === toJson(this.#sentSettings)) return settings;
    const fixedSettings = { actions: this.environment.task.actions, initial_q: initial, labels: GRID_LABELS };
    if (this.id) await sendRequest("PATCH", getAgentPath(this.id), settings);
    else this.id = await createTemporaryAgent({ ...fixedSettings, ...settings });
    this.#choice = null; // it was sampled under the previous settings
    this.#sentSettings = settings;
    return settings;
  }

  async #reloadTable() {
    const { agent, rows } = await sendRequest("POST", `${getAgentPath(this.id)}/rows`, {
      limit: this.environment.outcomesByState.size,
    });
    this.#rows = new Map(rows.map((row) => [toJson(row.state), row]));
    this.episodes = agent.episodes;
  }

  #cacheRow({ state, action }, q) {
    const { visits } = this.getRow(state);
    visits[this.environment.task.actions.indexOf(action)] += 1;
    this.#rows.set(toJson(state), { state, q, visits });
  }
}
