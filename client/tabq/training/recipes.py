"""Settings that suit an environment, from its spaces and a short run of random play."""

import json
import math
import random
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import numpy as np

from tabq.data.codec import round_trip_json
from tabq.training import spaces
from tabq.training.drivers import drive_env
from tabq.training.env_copy import copy_env
from tabq.training.session import RunOptions, Session
from tabq_core import limits
from tabq_core.errors import InvalidRequest, truncate_repr
from tabq_core.planning.dyna.bin_fitting import MIN_STRETCH, choose_width, measure_span
from tabq_core.schema.algorithms import get_supporting_algorithms
from tabq_core.schema.settings import AUTO_ALPHA, AUTO_TILINGS, AUTO_TRACE, create_settings
from tabq_core.schema.spec import Spec

_PROBE_STEPS, _PROBE_EPISODE = 3000, 1000
_REPEAT_PROBABILITY = 0.8  # the probability of keeping an action: that reaches further than a fresh draw at each step
_MAX_UNBINNED_VALUES = 100  # whole numbers with no more values than this need no bins
# A trained agent goes further than random play does: at most this many times, where the limits suggest it.
_MAX_STRETCH = 4
_FRACTION_OF_LIMITS = 1 / 6  # what they suggest
_MAX_LIMIT_RATIO = 50  # limits this many times as far apart as the values seen say nothing of their scale


def settings_for(env: Any, player: Any = None, **given: Any) -> dict[str, Any]:
    """A dictionary for `create_agent` or `Learner`: `actions` and, for continuous observations, tile coding.

    It finds the scale of each dimension by seeded random play in a copy of `env`, so it repeats.
    In a game, `player` is whose settings they are; by default, the first player's.
    Settings that are `given` win, and the others are chosen to go with them.
    """
    players = getattr(env, "possible_agents", [None])
    player = players[0] if player is None else player
    if player not in players and players != [None]:
        raise InvalidRequest(f"the environment has no player {player!r}; it has {truncate_repr(players)}")
    observations, action_space = spaces.get_spaces(env, player)
    settings = given if "actions" in given else {"actions": _get_action_labels(action_space)} | given
    if "bins" in given or given.get("algorithm") == "dyna_q":  # which fits its own bins
        return settings
    spec = Spec(create_settings(round_trip_json({"actions": settings["actions"]})))
    algorithm = given.get("algorithm", "q_learning")
    can_tile = algorithm in get_supporting_algorithms("tilings") and not given.get("remember")
    tilings = given.get("tilings", min(AUTO_TILINGS, limits.MAX_ACTIONS // spec.width) if can_tile else 1)
    if not (bins := _choose_bins(env, player, spaces.remove_mask_space(observations), spec, tilings != 1)):
        return settings
    recipe = {"actions": settings["actions"], "bins": bins, "tilings": tilings}
    if tilings != 1:
        recipe |= {
            "alpha": dict(AUTO_ALPHA),
            "trace": AUTO_TRACE if algorithm in get_supporting_algorithms("trace") else 0,
        }
    return recipe | given


def _get_action_labels(space: Any) -> int | list[Any]:
    spaces.check_bounded(space)
    actions = spaces.enumerate_actions(space)
    if spaces.is_scalar_box(space):
        return [json.loads(str(action.flat[0])) for action in actions]  # 0.1, and not float32's 0.10000000149
    is_named = type(actions[0]) in (int, float, str) and actions != list(range(len(actions)))
    return actions if is_named and len(actions) > 1 else len(actions)


def _choose_bins(env: Any, player: Any, space: Any, spec: Spec, is_tiled: bool) -> Any:
    limit_spans = _get_limit_spans(space)
    if not any(limit_spans):
        return None
    observations = _sample_observations(env, player, space, spec)
    columns = [
        [each[index] for each in observations if limit_span and math.isfinite(each[index])]
        for index, limit_span in enumerate(limit_spans)
    ]
    continuous = {index for index, column in enumerate(columns) if _is_continuous(column)}
    if not continuous:
        return None
    if len(limit_spans) > limits.MAX_DIMENSIONS:
        raise InvalidRequest(
            f"{len(limit_spans):,} numbers are too many for a table; wrap the environment to observe a few"
        )
    # A width of 1 keeps whole numbers apart, and still serves if fractions turn up later.
    bins = [
        {
            "width": choose_width(_estimate_span(columns[index], limit_span), len(continuous), is_tiled)
            if index in continuous
            else 1
        }
        if limit_span
        else None
        for index, limit_span in enumerate(limit_spans)
    ]
    return _group_bins_by_field(space, bins) or bins


def _get_limit_spans(space: Any) -> list[float | None]:
    """For each value of an observation, the distance between its limits; None if it needs no bins."""
    if parts := getattr(space, "spaces", None):
        return [limit_span for part in spaces.get_subspaces(parts) for limit_span in _get_limit_spans(part)]
    if not hasattr(space, "low"):
        return [None] * math.prod(getattr(space, "shape", None) or ())
    with np.errstate(over="ignore"):
        limit_spans = (space.high.astype(float) - space.low).ravel().tolist()
    return [
        limit_span if limit_span > _MAX_UNBINNED_VALUES or space.dtype.kind == "f" else None
        for limit_span in limit_spans
    ]


def _sample_observations(env: Any, player: Any, space: Any, spec: Spec) -> list[list[Any]]:
    """The values of the observations that random play meets."""
    rng_state, observations, choice = random.Random(0), [], 0
    actions = spaces.map_env_actions(spec, spaces.get_spaces(env, player)[1])

    def choose_action(observation: Any, mask: Any) -> Any:
        nonlocal choice
        observations.append(spaces.flatten_observation(space, observation))
        if rng_state.random() > _REPEAT_PROBABILITY or not (mask is None or mask[choice]):
            choice = rng_state.choices(range(len(actions)), None if mask is None else list(map(int, mask)))[0]
        return actions[choice]

    with suppress(Exception):  # one that holds a socket, say, is played itself; `train` resets it
        env = copy_env(env)
    players: Any = (
        choose_action if player is None else dict.fromkeys(env.possible_agents, "random") | {player: choose_action}
    )
    with Session(players, env, RunOptions(0, False, False, True, _PROBE_EPISODE, None, None)) as session:
        session.pause_at = _PROBE_STEPS
        next(drive_env(session))
    return observations


def _is_continuous(values: list[float]) -> bool:
    return any(value % 1 for value in values) or len(set(values)) > _MAX_UNBINNED_VALUES


def _estimate_span(values: list[float], limit_span: float) -> float:
    """Returns the range that a trained agent is likely to cover, given random play's `values`."""
    observed_span = measure_span(values) or abs(values[0]) or 1
    suggested = limit_span * _FRACTION_OF_LIMITS if limit_span < _MAX_LIMIT_RATIO * observed_span else 0
    span = min(max(suggested, MIN_STRETCH * observed_span), _MAX_STRETCH * observed_span)
    return limit_span if observed_span <= limit_span < span else span


def _group_bins_by_field(space: Any, bins: list[Any]) -> dict[str, Any] | None:
    """None unless the space is a Dict whose continuous values lie in fields of its own."""
    fields, remaining = {}, iter(bins)
    if not isinstance(getattr(space, "spaces", None), Mapping):
        return None
    for name, part in space.spaces.items():
        if name != spaces.MASK_KEY and any(own := [next(remaining) for _ in _get_limit_spans(part)]):
            if not hasattr(part, "low"):
                return None
            fields[name] = own if len(own) > 1 else own[0]
    return fields
