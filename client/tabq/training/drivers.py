"""One step loop for each kind of environment: single, vector, parallel and turn-based."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from itertools import chain, compress, count, repeat
from typing import Any

import numpy as np

from tabq.training.player_state import PlayerState, PolicyBinding
from tabq.training.session import Session
from tabq.training.spaces import MASK_KEY, has_mask
from tabq_core.errors import InvalidRequest, create_field_error
from tabq_core.schema.transitions import as_reward

_OLD_API_MESSAGE = (
    "this environment has the old Gym API. `reset(seed=)` must return (observation, info), and `step` must return "
    "(observation, reward, terminated, truncated, info); update it, or wrap it with Shimmy's GymV21CompatibilityV0"
)


def drive_env(session: Session) -> Iterator[None]:
    """Returns a generator that steps the environment of `session` indefinitely, and yields at `session.pause_at`."""
    env = session.env
    if session.multi_agent:
        return (_drive_turn_based if hasattr(env, "agent_iter") else _drive_parallel)(session)
    return (_drive_vector if hasattr(env, "num_envs") else _drive_single)(session)


def _iter_reset_arguments(session: Session) -> Iterator[dict[str, Any]]:
    """Only the first reset is seeded, since seeding each would repeat one episode."""
    # Sub-environment i gets seed + i, so consecutive seeds would share all sub-environments but one.
    seed = session.derive_seed("vector") if hasattr(session.env, "num_envs") else session.derive_seed()
    options = session.run_options.reset_options
    arguments = {} if options is None else {"options": options}
    return chain([arguments if seed is None else arguments | {"seed": seed}], repeat(arguments))


def _reset_env(env: Any, arguments: dict[str, Any]) -> tuple[Any, Any]:
    try:
        result = env.reset(**arguments)
    except TypeError as error:
        if "'seed'" not in str(error):
            raise
        raise InvalidRequest(_OLD_API_MESSAGE) from None
    info_types = (dict, list) if hasattr(env, "num_envs") else dict
    if not (isinstance(result, tuple) and len(result) == 2 and isinstance(result[1], info_types)):
        raise InvalidRequest(_OLD_API_MESSAGE)
    return result


def _step_env(env: Any, action: Any) -> Any:
    result = env.step(action)
    if len(result) != 5:
        raise InvalidRequest(_OLD_API_MESSAGE)
    return result


def _find_mask_method(session: Session) -> Callable[[], Any] | None:
    """`action_masks()`, on the environment, beneath its wrappers, or on each copy of a vector environment."""
    env: Any = session.env if session.run_options.masks else None
    while env is not None and not hasattr(env, "action_masks"):
        if hasattr(env, "num_envs") and hasattr(env, "call") and all(env.call("has_wrapper_attr", "action_masks")):
            return lambda: env.call("action_masks")
        env = getattr(env, "env", None)
    return method if callable(method := getattr(env, "action_masks", None)) else None


def _add_mask(info: Any, mask: Any) -> dict[str, Any]:
    return {MASK_KEY: mask, **(info or {})}


def _drive_single(session: Session) -> Iterator[None]:
    env, run, player, max_steps = session.env, session.run, session.get_player_state(0), session.run_options.max_steps
    masks = _find_mask_method(session)
    for arguments in _iter_reset_arguments(session):
        observation, info = _reset_env(env, arguments)
        player.begin_episode(observation, _add_mask(info, masks()) if masks else info)
        while player.state is not None:
            if len(result := env.step(player.select_action())) != 5:
                raise InvalidRequest(_OLD_API_MESSAGE)
            observation, reward, terminated, truncated, info = result
            run.steps += 1
            if masks and not terminated:
                info = _add_mask(info, masks())
            player.observe_step(observation, reward, terminated, truncated or player.length + 1 == max_steps, info)
            if run.steps >= session.pause_at:
                yield


def _drive_vector(session: Session) -> Iterator[None]:
    """With `max_steps`, every sub-environment plays one episode, and then all are reset together.

    Not every vector environment can reset a single sub-environment, and an evaluation must not favour short episodes.
    """
    env, max_steps, mode = session.env, session.run_options.max_steps, _prepare_autoreset(session)
    player_states, split_batch = (
        [session.get_player_state(index) for index in range(env.num_envs)],
        _make_batch_splitter(session),
    )
    for arguments in _iter_reset_arguments(session):
        views, starting = split_batch(*_reset_env(env, arguments)), [True] * len(player_states)
        while True:
            for player, view in compress(zip(player_states, views), starting):
                player.begin_episode(*view)
            idle = [player.state is None for player in player_states]
            if max_steps and all(idle):
                break
            actions = [
                player.select_action() if player.state else _pick_feasible_action(player.binding, *view)
                for player, view in zip(player_states, views)
            ]
            observations, rewards, terminated, truncated, infos = _step_env(env, _stack_actions(actions))
            views, ended = split_batch(observations, infos), terminated | truncated
            for index, (player, (observation, info)) in enumerate(zip(player_states, views)):
                if idle[index]:
                    continue
                if mode == "SameStep" and ended[index]:
                    observation, info = info["final_obs"], info.get("final_info") or {}
                session.run.steps += 1
                is_truncated = truncated[index] or player.length + 1 == max_steps
                player.observe_step(observation, rewards[index], terminated[index], is_truncated, info)
                if session.run.steps >= session.pause_at:
                    yield
            if mode == "Disabled" and ended.any():
                restarts = split_batch(
                    *env.reset(options={**(session.run_options.reset_options or {}), "reset_mask": ended})
                )
                views = [new if was_reset else old for old, new, was_reset in zip(views, restarts, ended)]
            starting = [] if max_steps else idle if mode == "NextStep" else ended


def _prepare_autoreset(session: Session) -> str:
    """Returns the name of the autoreset mode, and protects final observations if that mode needs it."""
    from tabq.training.autoreset import protect_final_observations

    # Vector environments of one class share their metadata, so the instance's mode takes precedence.
    env = session.env
    mode = getattr(env.unwrapped, "autoreset_mode", None) or env.metadata.get("autoreset_mode", "NextStep")
    if (name := str(getattr(mode, "value", mode))) == "SameStep" and session.run_options.learning:
        session.enter_context(protect_final_observations(env.unwrapped))
    return name


def _make_batch_splitter(session: Session) -> Callable[[Any, Any], list[tuple[Any, dict[str, Any]]]]:
    """Returns a function from batched observations and infos to each sub-environment's observation and info."""
    from gymnasium.vector.utils import iterate

    env, masks = session.env, _find_mask_method(session)

    def split_batch(observations: Any, infos: Any) -> list[tuple[Any, dict[str, Any]]]:
        sub_infos = [_get_sub_info(infos, index) for index in range(env.num_envs)]
        sub_infos = list(map(_add_mask, sub_infos, masks())) if masks else sub_infos
        return list(zip(iterate(env.observation_space, observations), sub_infos))

    return split_batch


def _stack_actions(actions: list[Any]) -> Any:
    return (
        tuple(_stack_actions(list(part)) for part in zip(*actions)) if type(actions[0]) is tuple else np.array(actions)
    )


def _get_sub_info(infos: Any, index: int) -> dict[str, Any]:
    if isinstance(infos, list):
        return dict(infos[index])
    return {
        name: _get_sub_info(infos[name], index) if name == "final_info" else infos[name][index]
        for name in (MASK_KEY, "final_obs", "final_info")
        if name in infos and (f"_{name}" not in infos or infos[f"_{name}"][index])
    }


def _pick_feasible_action(binding: PolicyBinding, observation: Any, info: dict[str, Any]) -> Any:
    """Returns an action for a sub-environment that must be stepped although its episode has ended."""
    mask = observation[MASK_KEY] if has_mask(observation) else info.get(MASK_KEY)
    actions, mask = binding.actions, binding.convert_mask(mask) if binding.convert_mask and mask is not None else mask
    return actions[0] if mask is None else next((action for action, flag in zip(actions, mask) if flag), actions[0])


def _add_player_masks(infos: Any, masks: Callable[[], Any] | None) -> Any:
    if not (masks and isinstance(by_player := masks(), Mapping)):
        return infos
    return infos | {name: _add_mask(infos.get(name), mask) for name, mask in by_player.items()}


def _drive_parallel(session: Session) -> Iterator[None]:
    env, max_steps, masks = session.env, session.run_options.max_steps, _find_mask_method(session)
    for arguments in _iter_reset_arguments(session):
        observations, infos = _reset_env(env, arguments)
        infos = _add_player_masks(infos, masks)
        for length in count(1):
            player_states = {name: session.get_player_state(name) for name in env.agents}
            for name, player in player_states.items():
                if player.state is None:  # the player has just joined
                    player.begin_episode(observations[name], infos.get(name))
            actions = {name: player.select_action() for name, player in player_states.items()}
            observations, rewards, terminated, truncated, infos = _step_env(env, actions)
            infos = _add_player_masks(infos, masks)
            session.run.steps += 1
            for name, player in player_states.items():
                player.extras = (
                    _get_opponent_action(session, name, actions) if player.binding.table.spec.extra_fields else ()
                )
                is_truncated = truncated.get(name) or length == max_steps
                player.observe_step(
                    observations.get(name), rewards.get(name, 0), terminated.get(name), is_truncated, infos.get(name)
                )
            if is_over := length == max_steps or _is_game_over(env.agents, player_states):
                session.end_game()
            if session.run.steps >= session.pause_at:
                yield
            if is_over:
                break


def _get_opponent_action(session: Session, name: Any, actions: dict[Any, Any]) -> tuple[int, ...]:
    """Returns the `extras` of a player whose algorithm takes `opponent_action`."""
    if not session.player_states[name].binding.learns:
        return (0,)
    if game := session.game:
        participants = game.env_arrays.participants
        return (participants["action"].item(participants["opponent"][session.env.possible_agents.index(name)]),)
    for other in actions.keys() - {name}:
        for index, action in enumerate(session.player_states[other].binding.actions):
            if np.array_equal(action, actions[other]):
                return (index,)
    raise create_field_error(
        "opponent_action", f"the opponent of {name!r} must take one of its actions (got {actions})"
    )


def _is_game_over(agents: list[Any], player_states: dict[Any, PlayerState]) -> bool:
    """Checks the environment's `agents` against the flags that the players have just received."""
    finished = [name for name in agents if name in player_states and player_states[name].state is None]
    _check_none_removed(agents, player_states)
    if 0 < len(finished) < len(agents):
        raise create_field_error(
            "agents", f"must not list a player that is terminated or truncated (got {finished[0]!r})"
        )
    return len(finished) == len(agents)


def _check_none_removed(agents: list[Any], player_states: dict[Any, PlayerState]) -> None:
    for name in player_states.keys() - agents:
        if player_states[name].state is not None:
            raise create_field_error("agents", f"player {name!r} was removed, but is neither terminated nor truncated")


def _drive_turn_based(session: Session) -> Iterator[None]:
    """A transition spans from a player's action to its next turn, and sums the rewards in between."""
    env, run, masks = session.env, session.run, _find_mask_method(session)
    for arguments in _iter_reset_arguments(session):
        env.reset(**arguments)
        move_count, unreported = 0, Counter[Any]()  # by player, the reward since its last turn
        for name in env.agent_iter():
            observation, reward, terminated, truncated, info = env.last()
            info = _add_mask(info, masks()) if masks and not terminated else info
            _record_turn(session, name, observation, reward, terminated, truncated, info)
            if terminated or truncated:
                env.step(None)
                continue
            if move_count and run.steps >= session.pause_at:
                yield  # here, so that a run whose last step ends a game still learns the final rewards
            env.step(session.get_player_state(name).select_action())
            run.steps += 1
            move_count += 1
            if session.run_options.max_steps:
                unreported[name] = 0
                unreported.update(env.rewards)
            if move_count == session.run_options.max_steps:
                for other in env.agents:
                    reward, terminated = unreported[other], env.terminations[other]
                    _record_turn(session, other, env.observe(other), reward, terminated, True, env.infos[other])
                break
        _check_none_removed([], session.player_states)
        session.end_game()
        if run.steps >= session.pause_at:
            yield


def _record_turn(
    session: Session, name: Any, observation: Any, reward: Any, terminated: Any, is_truncated: Any, info: Any
) -> None:
    player = session.get_player_state(name)
    if player.state is not None:
        player.observe_step(observation, reward, terminated, is_truncated, info)
        return
    player.episode_return = as_reward(reward)  # it precedes the player's first action, so no transition receives it
    player.recent_reward += player.episode_return
    if terminated or is_truncated:
        player.end_episode()
    else:
        player.begin_episode(observation, info)
