"""The player states, tables, actors and records of one run."""

import random
import time
from collections.abc import Callable, Mapping
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from functools import partial
from typing import Any

from tabq.agents.actor import Actor
from tabq.agents.base import BaseAgent
from tabq.envs.table_env import TableEnv
from tabq.training import spaces
from tabq.training.game_player_state import GamePlayerState
from tabq.training.player_state import PlayerState, PolicyBinding
from tabq.training.players import Member, Players, Pool, check_member, iter_agents
from tabq.training.results import Callback, Run
from tabq_core.errors import Error, InvalidRequest, create_field_error, truncate_repr
from tabq_core.kernel.policies import AGENT_POLICY
from tabq_core.limits import MAX_LABELS
from tabq_core.schema.settings import Settings
from tabq_core.schema.spec import Spec
from tabq_core.schema.summary import generate_advice
from tabq_core.schema.transitions import check_supports_counterfactuals
from tabq_core.tables.learning import create_rng_state
from tabq_core.tables.table import Table

_MAX_BATCH, _MAX_COMPILED_BATCH = 8000, 50_000  # in transitions
_POLL_SECONDS = 0.5


@dataclass(frozen=True)
class RunOptions:
    """The options of one run."""

    seed: int | None
    learning: bool
    greedy: bool
    masks: bool
    max_steps: int | None  # the step limit of an episode
    reset_options: Any
    episodes: int | None  # the maximum number of episodes
    on_episode: Callback | None = None
    counterfactual: bool = False


class Session(ExitStack):
    """One run of `players` in `env`. On exit, the actors store their pending transitions.

    Attributes:
        pause_at: The step count at which the driver next yields.

    Raises:
        InvalidRequest: If `players` is a mapping that does not match the players of `env`.
    """

    def __init__(self, players: Players, env: Any, run_options: RunOptions) -> None:
        super().__init__()
        self.players, self.env, self.run_options, self.run = players, spaces.unwrap_turn_based(env), run_options, Run()
        self.multi_agent = hasattr(env, "possible_agents") or callable(getattr(env, "action_space", None))
        self.game = game if isinstance(game := getattr(env, "unwrapped", env), TableEnv) else None
        self.episode_count = 0  # episodes; with several players, games
        self.pause_at = 0
        self.player_states: dict[Any, PlayerState] = {}
        self.actors: dict[BaseAgent, Actor] = {}
        self._tables: dict[Any, tuple[Table, Actor | None]] = {}
        self._steps_before, self._next_poll_at = 0, 0.0
        self.frozen_remote_agents: list[BaseAgent] = []
        if isinstance(players, Mapping):
            if not self.multi_agent:
                raise create_field_error(
                    "agent", "a mapping of players needs a PettingZoo environment; pass the agent alone"
                )
            known = getattr(env, "possible_agents", players)
            if unknown := [name for name in players if name not in known]:
                raise create_field_error(
                    "agent", f"the environment has no player {unknown[0]!r}; it has {truncate_repr(known)}"
                )

    def open_learners(self) -> None:
        """Opens an actor for each agent.

        Raises:
            InvalidRequest: If no player can learn.
        """
        for agent in iter_agents(self.players):
            self._open_table(agent)
        if not self.get_learners():
            raise InvalidRequest(
                "nobody can learn here: every player is frozen, random or scripted. Unfreeze an agent with "
                "`configure(frozen=False)`, or play without learning by `evaluate`",
                "frozen",
            )
        self._configure_game()
        self._steps_before = sum(actor.table.steps for actor in self.get_learners().values())
        if (
            seed := self.run_options.seed
        ) is not None:  # two runs that train one agent at once must not share their draws
            self._steps_before += sum(actor.lease_seed(str(seed)) for actor in self.get_learners().values()) << 53

    def _configure_game(self) -> None:
        game = self.game
        if game and game.is_endless and not self.run_options.max_steps:
            features = game.env_arrays.features
            if features.is_population and not features.rematches_each_step:
                raise create_field_error("max_steps", "required, since a game that never ends is never matched again")
        if not self.run_options.counterfactual:
            return
        if not game or game.env_arrays.features.has_turns or hasattr(self.env, "agent_iter"):
            kinds = "a RepeatedGame, MarkovGame, FunctionalEnv, RandomMatching or Tabular"
            raise create_field_error("counterfactual", f"needs {kinds} in which every player moves at each step")
        game.set_counterfactuals(True)
        self.callback(game.set_counterfactuals, False)

    def get_learners(self) -> dict[BaseAgent, Actor]:
        """Returns the actor of each agent that is not frozen."""
        return {agent: actor for agent, actor in self.actors.items() if not actor.table.spec.frozen}

    def poll_frozen_agents(self) -> None:
        """Detects that another client has unfrozen an agent. A frozen player sends no batch, so no reply shows it."""
        if not self.frozen_remote_agents or (started_at := time.monotonic()) < self._next_poll_at:
            return
        for agent in self.frozen_remote_agents:
            with suppress(Error):  # a frozen player can go on with its cached rows
                if self.actors[agent].table.spec.frozen and not agent.info().settings["frozen"]:
                    self.actors[agent].refresh()
        self._next_poll_at = started_at + max(_POLL_SECONDS, 20 * (time.monotonic() - started_at))

    def label_task_discount(self) -> None:
        """In a repeated game the discount is part of the task. The label turns off the advice `never_ends`."""
        if getattr(getattr(self.env, "unwrapped", self.env), "is_endless", None) is not True:
            return
        for agent, actor in self.get_learners().items():
            settings = actor.table.spec.settings
            if (
                "never_ends" in dict(generate_advice(settings, actor.table.get_counters()))
                and len(settings.labels) < MAX_LABELS
            ):
                agent.configure(labels={"discount": "task"} | settings.labels)
                actor.sync_remote_state()

    def derive_seed(self, *purpose: Any) -> int | None:
        """Returns a seed for `purpose`. It depends on the learners' earlier steps, so a resumed run draws anew."""
        seed = self.run_options.seed
        if seed is None or not (purpose or self._steps_before):
            return seed
        return int(create_rng_state(seed, *purpose, self._steps_before)[0]) >> 33

    def get_player_state(self, name: Any) -> PlayerState:
        """Returns the state of the player or sub-environment index `name`, and creates it on first use."""
        return self.player_states.get(name) or self.player_states.setdefault(name, self._create_player_state(name))

    def get_player(self, name: Any) -> Any:
        """Returns the agent, pool, script or "random" that plays as `name`."""
        player = self.players.get(name) if isinstance(self.players, Mapping) else self.players
        return player if isinstance(player, Pool) else check_member(player, f"player {name!r}")

    def end_game(self) -> None:
        """Counts a finished episode or game, and requests a pause after the last one."""
        self.episode_count += 1
        if self.episode_count == self.run_options.episodes:
            self.pause_at = 0

    def record_episode(self, player_state: PlayerState) -> None:
        """Appends the episode of `player_state` to the run, and calls the episode callback."""
        run = self.run
        run.episodes.append(
            player_state.name, self.episode_count, run.steps, player_state.episode_return, player_state.length
        )
        if not self.multi_agent:
            self.end_game()
        if self.run_options.on_episode and self.run_options.on_episode(run.episodes[-1]):
            run.stopped, self.pause_at = True, 0

    def _create_player_state(self, name: Any) -> PlayerState:
        player, seed = self.get_player(name), self.run_options.seed
        rng_state = create_rng_state() if seed is None else create_rng_state(seed, str(name), self._steps_before)
        display_name = (
            name if self.multi_agent else getattr(player, "id", player if isinstance(player, str) else "player")
        )
        create: Callable[..., PlayerState] = PlayerState
        if (game := self.game) and (game.env_arrays.features.has_turns or self.run_options.counterfactual):
            create = partial(GamePlayerState, game, getattr(game, "possible_agents", [0]).index(name))
        return create(
            display_name,
            self._make_binding_sampler(name, player),
            rng_state,
            self.run_options.masks,
            self.record_episode,
        )

    def _make_binding_sampler(self, name: Any, player: Any) -> Callable[[], PolicyBinding]:
        if not isinstance(player, Pool):
            binding = self._bind_policy(name, player)
            return lambda: binding
        bindings: dict[int, tuple[Member, PolicyBinding]] = {}  # holds each member, so that its id is not reused
        draw = partial(random.Random(self.derive_seed("pool", str(name))).choice, player.members)

        def draw_binding() -> PolicyBinding:
            if id(member := draw()) not in bindings:
                bindings[id(member)] = member, self._bind_policy(name, member)
            return bindings[id(member)][1]

        return draw_binding

    def _bind_policy(self, name: Any, player: Member) -> PolicyBinding:
        observations, actions = spaces.get_spaces(self.env, name)
        convert_mask = spaces.make_mask_converter(actions)
        if isinstance(player, BaseAgent):
            table, actor = self._open_table(player)
            check = partial(self._check_learner, name)
            find, chosen = spaces.make_state_finder(table, observations), spaces.map_env_actions(table.spec, actions)
            epsilon = 0.0 if self.run_options.greedy else AGENT_POLICY
            stream = f"{actor.token} {len(self.player_states)} {name}"[:100] if actor else ""
            return PolicyBinding(table, find, chosen, epsilon, actor, stream, None, convert_mask, check)
        options = spaces.enumerate_actions(actions)
        table = Table(Spec(Settings(actions=len(options))))
        single_state = table.find(0)
        script = player if callable(player) else None
        return PolicyBinding(table, lambda _: single_state, options, 1.0, script=script, convert_mask=convert_mask)

    def _check_learner(self, name: Any, spec: Spec) -> None:
        if self.run_options.counterfactual:
            check_supports_counterfactuals(spec, "counterfactual")
        if not spec.extra_fields:
            return
        if (fields := list(spec.extra_fields)) != ["opponent_action"]:
            raise create_field_error(
                "algorithm", f"needs the transition fields {fields}, which `train` does not supply"
            )
        others = [other for other in getattr(self.env, "possible_agents", ()) if other != name]
        features = self.game.env_arrays.features if self.game else None
        is_pair = features.role_count == 2 and not features.has_turns if features else len(others) == 1
        if not is_pair or hasattr(self.env, "agent_iter"):
            raise create_field_error(
                "algorithm", f"{spec.settings.algorithm} needs a game of two players that move at once"
            )
        count = len(spaces.enumerate_actions(spaces.get_spaces(self.env, others[0])[1]))
        if (declared := len(spec.extra_fields["opponent_action"])) != count:
            raise create_field_error(
                "opponent_actions", f"the opponent of {name!r} has {count} actions (got {declared})"
            )

    def _open_table(self, agent: BaseAgent) -> tuple[Table, Actor | None]:
        """Players that share an agent share its local table."""
        address = getattr(agent, "address", agent)
        if address not in self._tables:
            if self.run_options.learning:
                self.actors[agent] = actor = self.enter_context(agent.actor())
                actor.grow_batches(_MAX_COMPILED_BATCH if isinstance(self.env, TableEnv) else _MAX_BATCH)
                self._tables[address] = actor.table, actor
                if address is not agent and actor.table.spec.frozen:
                    self.frozen_remote_agents.append(agent)
            else:
                self._tables[address] = agent._table(), None
        return self._tables[address]
