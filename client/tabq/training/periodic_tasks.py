"""The periodic tasks of a run: planning, evaluation, callbacks, and detection of a stable policy or a stall."""

from collections.abc import Callable, Mapping
from statistics import fmean
from typing import Any, NamedTuple

from tabq.training.env_copy import copy_env
from tabq.training.players import Pool
from tabq.training.results import Callback, Run
from tabq.training.session import Session
from tabq_core.errors import Conflict, create_field_error
from tabq_core.planning.plans import check_can_plan
from tabq_core.tables.rows import compute_greedy_policy


class PeriodicTask(NamedTuple):
    """A function that runs every `interval` steps, and once at the end of the run."""

    interval: int
    run: Callable[[bool], None]  # its argument is whether the run has ended


class StabilityMonitor:
    """Detects that no learner's greedy action has changed for `stable_steps` steps."""

    def __init__(self, session: Session, stable_steps: int) -> None:
        self._session, self.stable_steps = session, stable_steps
        self._progress: Any = {"changed_at": 0}
        self._is_compiled = False
        self._change_steps = self._get_change_steps()

    def attach_progress(self, progress: Any) -> None:
        """Reads changes from `progress`, the record that the compiled loop updates."""
        self._progress, self._is_compiled = progress, True

    def record_change(self) -> None:
        """Records that a greedy action changed at the current step."""
        self._progress["changed_at"] = self._session.run.steps

    def is_stable(self) -> bool:
        """Returns whether the policy is stable. A loop that is not compiled must call this after every step."""
        if not self._is_compiled and (change_steps := self._get_change_steps()) != self._change_steps:
            self._change_steps = change_steps
            self.record_change()
        return bool(self._session.run.steps - self._progress["changed_at"] >= self.stable_steps)

    def _get_change_steps(self) -> list[int]:
        return [actor.table.counters["changed_at"] for actor in self._session.get_learners().values()]


def make_planning_task(session: Session, interval: int, stability: StabilityMonitor | None) -> PeriodicTask:
    """Returns a task that plans for each learner that has `remember`, and reports policy changes to `stability`.

    Raises:
        Error: If no learner of `session` can plan.
    """

    def get_planners() -> dict[Any, Any]:
        return {agent: actor for agent, actor in session.get_learners().items() if actor.table.spec.settings.remember}

    if not get_planners():  # raises before training starts
        agent, actor = next(iter(session.get_learners().items()))
        check_can_plan(actor.table.spec, agent.id)
    planned_at = -1

    def run_plan(ended: bool) -> None:
        nonlocal planned_at
        for agent, actor in get_planners().items() if planned_at != session.run.steps else ():
            previous_policy = compute_greedy_policy(actor.table) if stability else None
            try:
                agent.plan()
            except Conflict as error:
                # With gamma 1, the early outcomes often contain no path to a terminal state.
                if ended or error.code != "no_convergence" or actor.table.spec.settings.gamma < 1:
                    raise
                continue
            actor.sync_remote_state()
            planned_at = session.run.steps
            if stability and compute_greedy_policy(actor.table) != previous_policy:
                stability.record_change()

    return PeriodicTask(interval, run_plan)


def copy_eval_env(env: Any) -> Any:
    """Returns a copy of `env` for evaluation.

    Raises:
        InvalidRequest: If `env` cannot be copied.
    """
    try:
        return copy_env(env)
    except Exception as error:  # copying may raise any exception
        raise create_field_error("eval_every", f"the environment cannot be copied ({error}); give `eval_env`") from None


def make_evaluation_task(session: Session, interval: int, evaluate: Callable[[], Run], keep_best: bool) -> PeriodicTask:
    """Returns a task that calls `evaluate`, and records the mean return of the players that learn.

    With `keep_best`, the task also copies the learners whenever that return is the highest so far.
    """
    run, players = session.run, session.players
    named = players if isinstance(players, Mapping) else {}

    def run_evaluation(ended: bool) -> None:
        if run.evaluations and run.evaluations[-1]["step"] == run.steps:
            return
        result, learners = evaluate(), session.get_learners()
        learning = {name: each for name, each in named.items() if not isinstance(each, Pool) and each in learners}
        score = fmean(result[name].mean_return for name in learning) if learning else result.mean_return
        if keep_best and all(score > earlier["mean_return"] for earlier in run.evaluations):
            copies = {agent: agent.pull() for agent in learners}
            run.best = (
                {name: copies[each] for name, each in learning.items()} if len(copies) > 1 else copies.popitem()[1]
            )
        run.evaluations.append(
            {"step": run.steps, "mean_return": score} | ({"cut_at": result.cut_at} if result.cut_at else {})
        )

    return PeriodicTask(interval, run_evaluation)


def make_stall_task(session: Session, interval: int) -> PeriodicTask:
    """Returns a task that stops the run if no episode has ended in the last `interval` steps."""
    previous_count = 0

    def check_progress(ended: bool) -> None:
        nonlocal previous_count
        if not ended:
            session.run.stopped, previous_count = session.episode_count == previous_count, session.episode_count

    return PeriodicTask(interval, check_progress)


def make_callback_task(session: Session, interval: int, callback: Callback) -> PeriodicTask:
    """Returns a task that passes `callback` the step, the episode, and the mean rewards since its last call."""
    run, reported_at = session.run, 0

    def report_rewards(ended: bool) -> None:
        nonlocal reported_at
        if ended:
            return
        rewards: dict[Any, float] = {}
        for player in session.player_states.values():
            reward_sum, player.recent_reward = player.recent_reward, 0.0
            rewards[player.name] = rewards.get(player.name, 0.0) + reward_sum / (run.steps - reported_at)
        reported_at = run.steps
        record = {"step": run.steps, "episode": session.episode_count, "mean_reward": fmean(rewards.values())}
        run.stopped = bool(callback(record | {"rewards": rewards}))

    return PeriodicTask(interval, report_rewards)
