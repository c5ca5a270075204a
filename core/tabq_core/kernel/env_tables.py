"""An environment defined by arrays or by compiled functions. Python and the compiled loop step it alike.

A *match* is one instance of the game, with a player in each *role*. Only a population has several matches. States are
vectors of integers, and observations are indices that the environment's Python class decodes.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tabq_core.kernel.compiler import create_example_array, jit_entry_point, jit_inline
from tabq_core.kernel.memory import call_address
from tabq_core.kernel.numerics import RngState, draw_uniform, pick_weighted_index
from tabq_core.kernel.state import Flags, Floats

Indices = NDArray[np.int64]
# REPEATED: an outcome is a joint action, and a state is the last few of those. DETERMINISTIC: an outcome is a state
# and a joint action. STOCHASTIC: each such pair has a range of outcomes. FUNCTIONAL: a callback computes outcome 0.
REPEATED, DETERMINISTIC, STOCHASTIC, FUNCTIONAL = range(4)
# What the callback is asked to do. It returns 1 on termination, a negative error code, or 0.
RESET, STEP, DESCRIBE = range(3)
# The rows of `frame`, through which the callback reads and writes. Each role has a row from OBSERVATIONS on.
STATE, ACTIONS, ACTIVE, OBSERVATIONS = range(4)

EPISODE_STATE = np.dtype(
    [(name, "i8") for name in ("length", "running_matches", "states", "joint_actions", "observation_count", "error")]
)
PARTICIPANT = np.dtype(
    [("reward", "f8")]
    + [(name, "i8") for name in ("action", "observation", "opponent")]
    + [(name, "?") for name in ("active", "terminated")],
    align=True,
)
COUNTERFACTUAL = np.dtype([("reward", "f8"), ("observation", "i8"), ("terminated", "?")], align=True)


class EnvFeatures(NamedTuple):
    """The properties that decide which code runs."""

    kind: int
    role_count: int
    has_turns: bool = False
    has_observations: bool = False  # otherwise every player observes the state
    is_population: bool = False
    rematches_each_step: bool = False
    has_counterfactuals: bool = False


class EnvTables(NamedTuple):
    """An environment's arrays."""

    features: EnvFeatures
    episode: NDArray[Any]  # one EPISODE_STATE
    rng_state: RngState
    participants: NDArray[Any]  # [player]: PARTICIPANT
    players_by_role: Indices  # [match * roles + role]: its player
    states: Indices  # [match, component]
    action_counts: Indices  # [role]
    rewards: Floats  # [outcome, role]
    starts: Floats = np.empty(0)  # [state]: the probability of starting there. If empty, all are alike
    first_outcome: Indices = np.empty(0, np.int64)  # [state * joint actions + joint action], and one more
    probabilities: Floats = np.empty(0)  # [outcome]
    next_states: Indices = np.empty(0, np.int64)  # [outcome]
    terminates: Flags = np.empty(0, np.uint8)  # [outcome]
    masks: Flags = np.empty((0, 0), np.uint8)  # [state, action], if it has any
    active: Flags = np.empty((0, 0), np.uint8)  # [state, role]
    observations: Indices = np.empty((0, 0), np.int64)  # [state, role]; if FUNCTIONAL, [observation, component]
    buckets: Indices = np.empty(0, np.int64)  # if FUNCTIONAL: a hash table of observation indices plus 1
    callback: Indices = np.empty(0, np.int64)  # the addresses of the function and of its context
    frame: Indices = np.empty((0, 0), np.int64)
    counterfactuals: NDArray[Any] = np.empty((0, 0), COUNTERFACTUAL)  # [player, action], of the last step


EXAMPLE_ENV_TABLES = EnvTables(
    EnvFeatures(REPEATED, 1),
    create_example_array(EPISODE_STATE),
    create_example_array("u8"),
    create_example_array(PARTICIPANT),
    create_example_array("i8"),
    create_example_array("i8", 2),
    create_example_array("i8"),
    create_example_array(float, 2),
)


@jit_inline.kernel_only
def count_players(env: EnvTables) -> int:
    """Returns the number of players, which is a constant outside a population."""
    return len(env.participants) if env.features.is_population else env.features.role_count


@jit_inline.kernel_only
def _get_player(env: EnvTables, match: int, role: int) -> int:
    return int(env.players_by_role[match * env.features.role_count + role]) if env.features.is_population else role


@jit_inline.kernel_only
def _call_callback(env: EnvTables, mode: int) -> int:
    return int(call_address(env.callback[0], (env.callback[1], env.frame.ctypes.data, env.rewards.ctypes.data, mode)))


@jit_inline.kernel_only
def _run_callback(env: EnvTables, mode: int) -> bool:
    """Returns whether the match terminated. After an error it calls nothing."""
    episode = env.episode[0]
    if episode.error:
        return False
    result = _call_callback(env, mode)
    episode.error = min(result, 0)
    return bool(result > 0)


@jit_inline.kernel_only
def _intern_observation(env: EnvTables, values: Indices) -> int:
    """Returns the index of the observation `values`, and adds it if it is new. Python keeps free space for that."""
    width, bits = env.observations.shape[1], np.uint64(0)
    for index in range(width):
        bits = (bits + np.uint64(values[index])) * np.uint64(0x9E3779B97F4A7C15)
        bits ^= bits >> np.uint64(32)
    bucket = int(np.int64(bits)) & (len(env.buckets) - 1)
    while env.buckets[bucket]:
        known, is_equal = int(env.buckets[bucket]) - 1, True
        for index in range(width):
            is_equal &= env.observations[known, index] == values[index]
        if is_equal:
            return known
        bucket = (bucket + 1) & (len(env.buckets) - 1)
    episode = env.episode[0]
    for index in range(width):
        env.observations[episode.observation_count, index] = values[index]
    episode.observation_count += 1
    env.buckets[bucket] = episode.observation_count
    return int(episode.observation_count) - 1


@jit_inline.kernel_only
def _get_observation(env: EnvTables, state: int, role: int) -> int:
    if env.features.kind == FUNCTIONAL:
        return _intern_observation(env, env.frame[OBSERVATIONS + role if env.features.has_observations else STATE])
    return int(env.observations[state, role]) if env.features.has_observations else state


@jit_inline.kernel_only
def _enter_state(env: EnvTables, match: int, state: int) -> None:
    """Moves `match` to `state` or, if FUNCTIONAL, to the one in `frame`, and shows it to the players."""
    features, observation = env.features, 0
    env.states[match, 0] = state
    for index in range(env.states.shape[1] if features.kind == FUNCTIONAL else 0):
        env.states[match, index] = env.frame[STATE, index]
    for role in range(features.role_count):
        participant = env.participants[_get_player(env, match, role)]
        if features.has_observations or not role:
            observation = _get_observation(env, state, role)
        participant.observation = observation
        if features.has_turns:
            is_active = env.frame[ACTIVE, role] if features.kind == FUNCTIONAL else env.active[state, role]
            participant.active = is_active > 0


@jit_inline.kernel_only
def _shuffle_roles(env: EnvTables) -> None:
    players_by_role = env.players_by_role
    for index in range(len(players_by_role) - 1, 0, -1):
        other = int(draw_uniform(env.rng_state) * (index + 1))
        players_by_role[index], players_by_role[other] = players_by_role[other], players_by_role[index]


@jit_inline.kernel_only
def begin_episode(env: EnvTables, is_given: bool) -> None:
    """Assigns the roles, and draws each match's initial state unless it `is_given` in `states`."""
    episode = env.episode[0]
    episode.length, episode.running_matches, episode.error = 0, len(env.states), 0
    for player in range(count_players(env)):
        env.players_by_role[player] = player
        env.participants[player].active, env.participants[player].terminated = True, False
    if env.features.is_population:
        _shuffle_roles(env)
    for match in range(len(env.states)):
        state = env.states[match, 0]
        if env.features.kind == FUNCTIONAL:
            _load_frame(env, match)
            _run_callback(env, DESCRIBE if is_given else RESET)
        elif not is_given:
            uniform = draw_uniform(env.rng_state)
            state = pick_weighted_index(env.starts, uniform) if len(env.starts) else int(uniform * episode.states)
        _enter_state(env, match, state)


@jit_inline.kernel_only
def _load_frame(env: EnvTables, match: int) -> None:
    for index in range(env.states.shape[1]):
        env.frame[STATE, index] = env.states[match, index]
    for role in range(env.features.role_count):
        env.frame[ACTIONS, role] = env.participants[_get_player(env, match, role)].action


@jit_inline.kernel_only
def _draw_outcome(env: EnvTables, match: int) -> tuple[int, int, bool]:
    """Returns the outcome of the players' actions, the next state, and whether it terminates."""
    episode, kind, joint_action = env.episode[0], env.features.kind, 0
    if kind == FUNCTIONAL:
        _load_frame(env, match)
        return 0, 0, _run_callback(env, STEP)
    for role in range(env.features.role_count):
        joint_action = joint_action * env.action_counts[role] + env.participants[_get_player(env, match, role)].action
    outcome = env.states[match, 0] * episode.joint_actions + joint_action
    if kind == REPEATED:
        state = joint_action if episode.states == episode.joint_actions else 0
        return joint_action, outcome % episode.states if episode.states > episode.joint_actions else state, False
    if kind == STOCHASTIC:
        outcome, end = env.first_outcome[outcome], env.first_outcome[outcome + 1]
        if end - outcome > 1:
            outcome += pick_weighted_index(env.probabilities[outcome:end], draw_uniform(env.rng_state))
    return outcome, env.next_states[outcome], env.terminates[outcome] > 0


@jit_inline.kernel_only
def _draw_counterfactuals(env: EnvTables, match: int) -> None:
    """Draws the outcome of each other action of each player, while the other players keep theirs."""
    for role in range(env.features.role_count):
        player = _get_player(env, match, role)
        participant = env.participants[player]
        taken = participant.action
        for action in range(env.action_counts[role]):
            if action != taken:
                participant.action, entry = action, env.counterfactuals[player, action]
                outcome, state, entry.terminated = _draw_outcome(env, match)
                entry.reward, entry.observation = env.rewards[outcome, role], _get_observation(env, state, role)
        participant.action = taken


@jit_inline.kernel_only
def advance_matches(env: EnvTables) -> None:
    """Applies the players' actions to each match that has not terminated."""
    episode, features = env.episode[0], env.features
    episode.length += 1
    for match in range(len(env.states) if features.is_population else 1):
        if features.is_population and env.participants[_get_player(env, match, 0)].terminated:
            continue
        if features.has_counterfactuals:
            _draw_counterfactuals(env, match)
        outcome, state, terminated = _draw_outcome(env, match)
        episode.running_matches -= terminated
        for role in range(features.role_count):
            participant = env.participants[_get_player(env, match, role)]
            participant.reward, participant.terminated = env.rewards[outcome, role], terminated
            participant.opponent = _get_player(env, match, features.role_count - 1 - role)
        _enter_state(env, match, state)
    if features.rematches_each_step:  # there is one state, and it looks the same to every role
        _shuffle_roles(env)


@jit_entry_point(EXAMPLE_ENV_TABLES, False)
def reset(env: EnvTables, is_given: bool) -> None:
    """Calls `begin_episode`."""
    begin_episode(env, is_given)


@jit_entry_point(EXAMPLE_ENV_TABLES)
def step(env: EnvTables) -> None:
    """Calls `advance_matches`."""
    advance_matches(env)


@jit_entry_point(EXAMPLE_ENV_TABLES, create_example_array("i8", 2))
def add_observations(env: EnvTables, observations: Indices) -> None:
    """Interns each row of `observations`."""
    for index in range(len(observations)):
        _intern_observation(env, observations[index])


@jit_entry_point(EXAMPLE_ENV_TABLES, 0)
def call_functions(env: EnvTables, mode: int) -> int:
    """Returns the callback's result for the contents of `frame`."""
    return _call_callback(env, mode)
