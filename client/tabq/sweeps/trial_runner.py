"""Trains and scores one trial of a sweep. The runner is pickled and sent to the workers."""

import copy
import traceback
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

from tabq.agents.learner import Learner
from tabq.sweeps.scores import flatten_scores
from tabq.sweeps.trials import Trial
from tabq.training.api import evaluate, train
from tabq.training.results import Run
from tabq_core.errors import InvalidRequest, truncate_repr
from tabq_core.tables.learning import create_rng_state

Score = Callable[[Any, Any, Run], Mapping[str, Any]]  # called with the players, the environment and the run

_FINAL_EPISODES = 100
RESERVED_FIELDS = {"id", "seed", "steps", "run_steps", "converged_at", "mean_return", "returns", "error", "cut_at"}
_EVALUATION_OPTIONS = ("max_steps", "masks", "reset_options")


@dataclass
class TrialResult:
    """The scores of the trial `id`, or the error that it raised."""

    id: str
    scores: dict[Any, dict[str, float]] = field(default_factory=dict)  # by player
    learners: dict[Any, Learner] = field(default_factory=dict)  # by player; only if they are to be stored
    error: str | None = None
    traceback: str = ""
    invalid_request: str | None = None  # the detail of an InvalidRequest


@dataclass(frozen=True)
class TrialRunner:
    """The arguments of `sweep` that all trials share."""

    make_env: Callable[..., Any]
    options: dict[str, Any]  # keyword arguments of `train`
    score: Score | None
    returns_learners: bool
    rivals: dict[Any, Any]  # the fixed players, by name
    evaluates: bool

    def bind_env_arguments(self, arguments: Mapping[str, Any]) -> TrialRunner:
        """Returns a copy whose `make_env` needs no arguments. It passes these to a function `eval_env` too."""
        eval_env = self.options.get("eval_env")
        options = self.options | ({"eval_env": partial(eval_env, **arguments)} if callable(eval_env) else {})
        return replace(self, make_env=partial(self.make_env, **arguments), options=options)

    def run_trial(self, trial: Trial) -> TrialResult:
        """Trains and evaluates `trial` in a new environment. An exception is returned in the result, not raised."""
        try:
            runner = self.bind_env_arguments(trial.env_arguments)
            with open_env(runner.make_env) as env:
                return runner._train_and_score(trial, env)
        except Exception as error:  # an environment may raise any exception, and some cannot be pickled
            return TrialResult(
                trial.id,
                error=f"{type(error).__name__}: {error}",
                traceback=traceback.format_exc(),
                invalid_request=error.detail if isinstance(error, InvalidRequest) else None,
            )

    def _train_and_score(self, trial: Trial, env: Any) -> TrialResult:
        learners = {player: Learner(**settings.model_dump()) for player, settings in trial.settings.items()}
        options = self.options | {"eval_env": self.make_eval_env()}
        run = train(self._get_players(learners), env, **options, seed=trial.seed, progress=False)
        if options.get("keep_best"):
            learners = run.best if len(learners) > 1 else dict.fromkeys(learners, run.best)
        shared = {"run_steps": run.steps} | ({"converged_at": run.converged_at} if run.converged_at else {})
        extra = self._compute_user_scores(trial, self._get_players(learners), env, run)
        final = self._evaluate_learners(trial, learners, env, options) if self.evaluates else Run()
        shared |= {"cut_at": final.cut_at} if final.cut_at else {}
        parts = (
            {None: final} if None in learners and self.evaluates else final.players
        )  # a player may never have joined
        result = TrialResult(trial.id, learners=learners if self.returns_learners else {})
        for player in learners:
            result.scores[player] = ({"mean_return": parts[player].mean_return} if player in parts else {}) | shared
            result.scores[player] |= extra
        return result

    def _get_players(self, learners: dict[Any, Learner]) -> Any:
        return learners.get(None, learners | self.rivals)

    def _evaluate_learners(self, trial: Trial, learners: dict[Any, Learner], env: Any, options: dict[str, Any]) -> Run:
        """A frozen learner is greedy, unless its algorithm keeps a mixed policy."""
        return evaluate(
            self._get_players({player: learner.fork(frozen=True) for player, learner in learners.items()}),
            env if options["eval_env"] is None else options["eval_env"],
            options.get("eval_episodes", _FINAL_EPISODES),
            seed=int(create_rng_state("sweep", trial.seed)[0]) >> 33,
            greedy=False,
            progress=False,
            **{name: options[name] for name in _EVALUATION_OPTIONS if name in options},
        )

    def make_eval_env(self) -> Any:
        """Returns a new evaluation environment, or None if the training environment is used."""
        specified = self.options.get("eval_env")
        if specified is None:
            return self.make_env() if self.options.get("eval_every") else None
        return specified() if callable(specified) else copy.deepcopy(specified)

    def _compute_user_scores(self, trial: Trial, players: Any, env: Any, run: Run) -> dict[str, float]:
        scores, reserved = self.score(players, env, run) if self.score else {}, RESERVED_FIELDS | trial.varied.keys()
        if not isinstance(scores, Mapping) or scores.keys() & reserved:
            raise InvalidRequest(
                f"score: must return a dictionary of numbers, none of them named {', '.join(sorted(reserved))} "
                f"(got {truncate_repr(scores)})"
            )
        return flatten_scores(scores)


@contextmanager
def open_env(make_env: Callable[[], Any]) -> Iterator[Any]:
    """Yields the environment that `make_env` returns, and closes it on exit."""
    env = make_env()
    try:
        yield env
    finally:
        if hasattr(env, "close"):
            env.close()
