"""A population whose members are matched at random for each game."""

import copy
from typing import Any

import numpy as np

from tabq.envs.interfaces import ParallelInterface
from tabq.envs.table_env import State, TableEnv, validate_count
from tabq_core.errors import InvalidRequest, create_field_error
from tabq_core.kernel.env_tables import FUNCTIONAL, REPEATED, EnvTables

_MAX_ROTATED_STATES = 1_000_000


class RandomMatching(ParallelInterface):
    """A population, with PettingZoo's parallel API. Each reset draws new groups, and each player's role in its group.

    All groups play side by side, and one that terminates waits for the others. In a `RepeatedGame` a player observes
    each joint action with its own action first. A game that has one state and never ends, such as a `RepeatedGame`
    with `memory=0`, is a single round, so the groups are drawn again after every step.

    Args:
        game: A `RepeatedGame`, `MarkovGame` or `FunctionalEnv` whose players have the same number of actions.
        player_count: The size of the population, a multiple of the game's number of players.

    Raises:
        InvalidRequest: If `game` or `player_count` is not as described.
    """

    metadata = {"name": "random_matching", "render_modes": []}  # noqa: RUF012

    def __init__(self, game: Any, player_count: int = 100) -> None:
        if not isinstance(game, ParallelInterface) or isinstance(game, RandomMatching) or not game.has_own_dynamics():
            reason = (
                "must be a RepeatedGame, MarkovGame or FunctionalEnv of several players, with its own step and reset"
            )
            raise create_field_error("game", f"{reason} (got {type(game).__name__})")
        if len(set(counts := game.action_counts)) > 1:
            raise create_field_error("game", f"every player must have the same number of actions (got {counts})")
        if validate_count(player_count, "player_count", len(counts)) % len(counts):
            raise create_field_error("player_count", f"must be a multiple of {len(counts)} (got {player_count})")
        self.game: TableEnv = copy.deepcopy(game)
        arrays, self.time_limit, self.is_endless = self.game.env_arrays, game.time_limit, game.is_endless
        tables = {name: getattr(arrays, name) for name in ("rewards", *EnvTables._field_defaults)}
        observation_count = arrays.episode["observation_count"].item()
        is_one_round = game.is_endless and game.state_count == observation_count == 1 and arrays.active.all()
        features = arrays.features._replace(is_population=True, rematches_each_step=bool(is_one_round))
        if features.kind == REPEATED and not is_one_round:
            features, tables["observations"] = features._replace(has_observations=True), _rotate_states(game)
        if features.kind == FUNCTIONAL:
            tables["observations"], observation_count = arrays.observations[:0], 0
        match_count = int(player_count) // len(counts)
        super().__init__(features, game.state_count, counts, match_count, arrays.states.shape[1], **tables)
        self.env_arrays.episode["observation_count"] = observation_count

    def encode_state(self, state: Any, field: str) -> State:
        """See `TableEnv.encode_state`."""
        return self.game.encode_state(state, field)

    def decode_state(self, state: State) -> Any:
        """See `TableEnv.decode_state`."""
        return self.game.decode_state(state)

    def decode_observation(self, observation: Any) -> Any:
        """See `TableEnv.decode_observation`."""
        return self.game.decode_observation(observation)

    def create_observation_space(self) -> Any:
        """See `TableEnv.create_observation_space`."""
        return self.game.create_observation_space()

    def seed_functions(self, seed: int) -> None:
        """See `TableEnv.seed_functions`."""
        self.game.seed_functions(seed)

    def explain_error(self, code: int) -> InvalidRequest:
        """See `TableEnv.explain_error`."""
        return self.game.explain_error(code)


def _rotate_states(game: Any) -> Any:
    """Returns, for each state and role of a `RepeatedGame`, the state in which that role's actions come first."""
    if game.state_count > _MAX_ROTATED_STATES:
        raise create_field_error("game", f"must have at most {_MAX_ROTATED_STATES:,} states (got {game.state_count:,})")
    role_count, base = len(game.action_counts), game.action_counts[0]
    powers = (base ** np.arange(role_count * game.memory)[::-1]).reshape(game.memory, role_count)
    actions = np.arange(game.state_count)[:, None, None] // powers % base
    return np.stack([(np.roll(actions, -role, axis=2) * powers).sum(axis=(1, 2)) for role in range(role_count)], axis=1)
