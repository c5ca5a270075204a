"""Expands a sweep's grid and seeds into trials."""

import json
import re
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass
from hashlib import blake2b
from itertools import product
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np

from tabq.data.codec import round_trip_json
from tabq.sweeps.grid_labels import get_grid_labels
from tabq.training.recipes import settings_for
from tabq_core.errors import InvalidRequest, truncate_repr
from tabq_core.schema.settings import Label, Settings, check_id, create_settings
from tabq_core.tables.learning import create_rng_state

_MAX_VARIED_LENGTH, _MAX_SEGMENT_LENGTH = 56, 24  # an id has at most 128 characters
_MAX_LABEL_LENGTH = 256
_is_id_safe = re.compile(r"[A-Za-z0-9_.-]+").fullmatch


@dataclass(frozen=True)
class Trial:
    """One combination of the varied settings, with one seed."""

    id: str
    varied: dict[str, Any]
    seed: int
    settings: dict[Any, Settings]  # by player name, which is None in a single-agent environment
    env_arguments: dict[str, Any]

    def get_agent_id(self, player: Any) -> str:
        """Returns the id under which the learner of `player` is stored."""
        return self.id if player is None else f"{self.id}:{_to_id_segment(player)}"


class EnvVariant(NamedTuple):
    """One combination of the values in `env_grid`."""

    arguments: dict[str, Any]  # for `make_env`
    varied: dict[str, Any]  # the same, as JSON


def expand_env_grid(env_grid: Any) -> list[EnvVariant]:
    """Returns each combination of the values in `env_grid`, or raises `InvalidRequest`."""
    if not isinstance(env_grid, Mapping) or not all(isinstance(name, str) for name in env_grid):
        raise InvalidRequest(f'env_grid: must give arguments as {{"size": [4, 8]}} (got {truncate_repr(env_grid)})')
    listed = {name: list(values) if isinstance(values, Iterator) else values for name, values in env_grid.items()}
    pairs = [zip(_validate_values(name, values), values) for name, values in listed.items()]
    return [
        EnvVariant(
            {name: pair[1] for name, pair in zip(listed, selected)},
            {name: pair[0] for name, pair in zip(listed, selected)},
        )
        for selected in product(*pairs)
    ]


@dataclass
class TrialPlanner:
    """Validates the arguments of `sweep` that determine the learners, and raises `InvalidRequest`.

    Attributes:
        name: The prefix of each trial's id.
        grid: For each varied setting, the values to try.
        seeds: The number of seeds, or the seeds themselves.
        shared: The settings that all trials share.
        rivals: The names of the players that do not learn.
    """

    name: str
    grid: Mapping[str, Any]
    seeds: Any
    shared: Mapping[str, Any]
    rivals: Collection[Any]

    def __post_init__(self) -> None:
        check_id(self.name, "name")
        if not isinstance(grid := self.grid, Mapping):
            raise InvalidRequest(
                f'grid: must give the varied settings as {{"alpha": [0.1, 0.5]}} (got {truncate_repr(grid)})'
            )
        if unknown := [key for key in [*grid, *self.shared] if _split_key(key)[1] not in Settings.model_fields]:
            raise InvalidRequest(
                f"{truncate_repr(unknown[0])} is not a setting. They are {', '.join(Settings.model_fields)}"
            )
        self.grid, seeds = {key: _validate_values(key, each) for key, each in grid.items()}, self.seeds
        self.seeds = _validate_values("seeds", range(seeds) if isinstance(seeds, Integral) else seeds)
        if any(type(seed) is not int for seed in self.seeds):
            raise InvalidRequest(f"seeds: must be a count, or a list of integers (got {truncate_repr(seeds)})")

    def plan_trials(self, env: Any, variant: EnvVariant, setup: str) -> list[Trial]:
        """Returns a trial for each combination in `grid` and each seed, with validated settings.

        Args:
            env: The environment of `variant`, which determines the players and their default settings.
            variant: The arguments of `make_env`.
            setup: The value of each learner's `setup` label.
        """
        players, trials, grid_labels = self._get_learner_names(env), [], get_grid_labels(env)
        is_drawn = any(map(callable, self.shared.values()))
        for selected in product(*self.grid.values()):
            chosen, fields = dict(zip(self.grid, selected)), dict[Any, Any]()
            varied = variant.varied | chosen
            for seed in self.seeds:
                if is_drawn or not fields:
                    fields = {player: self._resolve_settings(env, player, chosen, seed) for player in players}
                labels = {"experiment": self.name, "seed": seed, "setup": setup}
                labels |= {key: _to_label(value) for key, value in varied.items()}
                settings = {player: _build_settings(fields[player], grid_labels, labels, player) for player in players}
                id = ":".join([self.name, *_to_id_segments(varied), f"seed-{seed}"])
                trials.append(trial := Trial(id, varied, seed, settings, variant.arguments))
                for player in players:
                    check_id(trial.get_agent_id(player), "name: too long to begin the id of each run")
        return trials

    def _get_learner_names(self, env: Any) -> list[Any]:
        names = getattr(env, "possible_agents", [None])
        if not set(self.rivals) < set(names):
            reason = f"must name some but not all of {truncate_repr(names)} (got {truncate_repr(list(self.rivals))})"
            raise InvalidRequest(f"players: {reason}")
        learners = [name for name in names if name not in self.rivals]
        for key in [*self.grid, *self.shared]:
            if (owner := _split_key(key)[0]) and owner not in map(str, learners):
                raise InvalidRequest(f"{key}: the environment has no learner named {owner!r}")
        return learners

    def _resolve_settings(self, env: Any, player: Any, chosen: dict[str, Any], seed: int) -> Any:
        """A key that names `player` wins over one that does not. A function is called with a generator of its own."""
        keyed = [(*_split_key(key), value) for key, value in (dict(self.shared) | chosen).items()]
        given = {name: value for prefix in ("", str(player)) for owner, name, value in keyed if owner == prefix}
        for name, value in given.items():
            if callable(value):
                given[name] = value(np.random.default_rng(create_rng_state("settings", seed, str(player), name)))
        return round_trip_json(settings_for(env, player, **round_trip_json(given)))


def _split_key(key: Any) -> tuple[str, str]:
    """Returns the player that `key` names, which may be empty, and the setting."""
    owner, _, setting = str(key).rpartition(".")
    return owner, setting


def compute_digest(text: str) -> str:
    """Returns a hash of `text` as 8 hexadecimal digits."""
    return blake2b(text.encode(), digest_size=4).hexdigest()


def _validate_values(field: str, values: Any) -> list[Any]:
    if isinstance(values, str | Mapping) or not isinstance(values, Iterable) or not (listed := list(values)):
        raise InvalidRequest(f"{field}: must be a list of the values to try (got {truncate_repr(values)})")
    json_values: list[Any] = round_trip_json({field: listed})[field]
    if len(set(map(_to_canonical_text, json_values))) < len(json_values):
        raise InvalidRequest(f"{field}: a value is given twice in {truncate_repr(json_values)}")
    return json_values


def _build_settings(
    fields: dict[str, Any], default_labels: dict[str, Label], labels: dict[str, Label], player: Any
) -> Settings:
    player_label = {} if player is None else {"player": _to_label(str(player))}
    merged = default_labels | create_settings(fields).labels | labels | player_label
    return create_settings(fields | {"labels": merged})


def _to_canonical_text(value: Any) -> str:
    """Equivalent values give the same text: 1 and 1.0, or a schedule with its fields in another order."""
    if isinstance(value, str):
        return value
    return re.sub(r"\.0\b", "", json.dumps(value, sort_keys=True, separators=(",", ":")))


def _to_label(value: Any) -> Label:
    if type(value) in (int, float):
        return value  # type: ignore[no-any-return]
    text = _to_canonical_text(value)
    return text if len(text) <= _MAX_LABEL_LENGTH else f"{text[: _MAX_LABEL_LENGTH - 20]}... {compute_digest(text)}"


def _to_id_segments(varied: dict[str, Any]) -> list[str]:
    segments = [f"{setting}-{_to_id_segment(_to_canonical_text(varied[setting]))}" for setting in sorted(varied)]
    return segments if len(":".join(segments)) <= _MAX_VARIED_LENGTH else [compute_digest(_to_canonical_text(varied))]


def _to_id_segment(value: Any) -> str:
    """Returns `value` as text, or its digest if an agent id cannot contain that text."""
    text = str(value)
    return text if _is_id_safe(text) and len(text) <= _MAX_SEGMENT_LENGTH else compute_digest(text)
