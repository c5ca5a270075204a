"""The `train` and `evaluate` functions."""

import math
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any

from tabq.agents.actor import as_seed
from tabq.envs.table_env import TableEnv
from tabq.training import periodic_tasks
from tabq.training.compiled_loop import CompiledGame, can_compile
from tabq.training.drivers import drive_env
from tabq.training.players import Players
from tabq.training.results import Callback, Run
from tabq.training.session import RunOptions, Session
from tabq.utils.progress import show_progress
from tabq_core.errors import InvalidRequest, create_field_error, truncate_repr
from tabq_core.tables.table import NEVER

EVALUATION_STEPS = 1000
_STALL_STEPS = 20_000
# The maximum number of steps between two pauses of a loop.
_COMPILED_INTERVAL, _COMPILED_PROGRESS_INTERVAL, _STEPPED_INTERVAL = 1_000_000, 100_000, 100


def train(
    agent: Players,
    env: Any,
    steps: int | None = None,
    *,
    episodes: int | None = None,
    seed: int | None = None,
    max_steps: int | None = None,
    masks: bool = True,
    reset_options: Any = None,
    counterfactual: bool = False,
    plan_every: int | None = None,
    until_stable: int | None = None,
    eval_every: int | None = None,
    eval_episodes: int = 10,
    eval_env: Any = None,
    keep_best: bool = False,
    callback: Callback | None = None,
    every: int | None = None,
    progress: bool | None = None,
) -> Run:
    """Learns in an environment. Every transition is stored by the time this returns or raises.

    Args:
        agent: An agent or a learner. For PettingZoo, a mapping from names to players, or one agent that all share.
        env: A Gymnasium or PettingZoo environment.
        steps: The maximum number of steps.
        episodes: The maximum number of episodes or games.
        seed: Seeds the environment and the players.
        max_steps: The step at which each episode is truncated.
        masks: Whether to apply the environment's action masks.
        reset_options: The `options` of each `reset`.
        counterfactual: Whether each learner also updates the actions that it did not take, with the outcomes that
            they would have had against the other players' actions. It needs one of the games in `tabq.envs`.
        plan_every: The number of steps between plans. It also plans at the end.
        until_stable: Stops once no learner's greedy action has changed, in any state, for this many steps.
        eval_every: The number of steps between greedy evaluations. It also evaluates at the end.
        eval_episodes: The number of episodes in each evaluation.
        eval_env: The environment for evaluations. By default, a copy of `env`.
        keep_best: Whether to keep a copy of the learners as of the best evaluation.
        callback: Receives each episode's record, and stops the run by returning True.
        every: If given, `callback` receives a record every so many steps instead.
        progress: Whether to show a progress bar. By default, only on a terminal.

    Returns:
        The run's step count, episodes and evaluations.

    Raises:
        InvalidRequest: If an option is invalid, no player can learn, or an agent does not match `env`.

    Example:
        >>> import tabq
        >>> env = tabq.envs.GridWorld()
        >>> learner = tabq.Learner(env.actions)
        >>> tabq.train(learner, env, steps=10_000, seed=0).steps
        10000
        >>> learner.policy()[0, 0]
        'right'
    """
    if steps is None and episodes is None and until_stable is None:
        raise InvalidRequest("give `steps` or `episodes`")
    steps, episodes, max_steps = _validate_counts(steps=steps, episodes=episodes, max_steps=max_steps)
    plan_every, until_stable, every = _validate_counts(plan_every=plan_every, until_stable=until_stable, every=every)
    eval_every, _ = _validate_counts(eval_every=eval_every, eval_episodes=eval_episodes)
    if keep_best and not eval_every:
        raise create_field_error("keep_best", "requires `eval_every`")
    if every and not callback:
        raise create_field_error("every", "requires `callback`")
    run_options = RunOptions(
        as_seed(seed),
        True,
        False,
        masks,
        max_steps,
        reset_options,
        episodes,
        None if every else callback,
        counterfactual,
    )
    with Session(agent, env, run_options) as session:
        session.open_learners()
        stability = periodic_tasks.StabilityMonitor(session, until_stable) if until_stable else None
        tasks = []
        if plan_every:
            tasks.append(periodic_tasks.make_planning_task(session, plan_every, stability))
        if eval_every:
            eval_env = periodic_tasks.copy_eval_env(env) if eval_env is None else eval_env
            options: dict[str, Any] = {"max_steps": max_steps, "masks": masks, "reset_options": reset_options}
            options |= {"seed": session.derive_seed("evaluation"), "progress": False}
            run_evaluation = partial(evaluate, agent, eval_env, eval_episodes, **options)
            tasks.append(periodic_tasks.make_evaluation_task(session, eval_every, run_evaluation, keep_best))
        if every and callback:
            tasks.append(periodic_tasks.make_callback_task(session, every, callback))
        _run_session(session, "training", steps, tasks, stability, progress)
        session.label_task_discount()
    return session.run


def evaluate(
    agent: Players,
    env: Any,
    episodes: int = 100,
    *,
    seed: int | None = None,
    max_steps: int | None = None,
    masks: bool = True,
    greedy: bool = True,
    reset_options: Any = None,
    progress: bool | None = None,
) -> Run:
    """Plays episodes without learning.

    If no episode ends in 20,000 steps and there is neither a time limit nor `max_steps`, the evaluation restarts with
    a `max_steps` of 1,000, which the result reports as `cut_at`.

    Args:
        agent: A player. For PettingZoo, a mapping from names to players, or one player that all share.
        env: A Gymnasium or PettingZoo environment.
        episodes: The number of episodes or games. For a vector environment, it is rounded up to a multiple of its size.
        seed: Seeds the environment and the players.
        max_steps: The step at which each episode is truncated.
        masks: Whether to apply the environment's action masks.
        reset_options: The `options` of each `reset`.
        greedy: Whether to play greedily. Otherwise each agent follows its own policy, including exploration.
        progress: Whether to show a progress bar. By default, only on a terminal.

    Returns:
        The episodes and their returns.

    Raises:
        InvalidRequest: If an option is invalid, or an agent does not match `env`.

    Example:
        >>> import tabq
        >>> env = tabq.envs.GridWorld()
        >>> learner = tabq.Learner(env.actions)
        >>> _ = learner.set_q(tabq.solve(env))
        >>> tabq.evaluate(learner, env, episodes=2).returns
        [3.0, 3.0]
    """
    episode_count, max_steps = _validate_counts(episodes=episodes, max_steps=max_steps)
    # The first episodes to end in a vector environment are its shortest, so a round is played to its end.
    env_count = getattr(env, "num_envs", 1)
    run_options = RunOptions(
        as_seed(seed), False, greedy, masks, max_steps, reset_options, math.ceil(episode_count / env_count) * env_count
    )

    def play_episodes(step_limit: int, stall_steps: int = NEVER) -> Run:
        with Session(agent, env, replace(run_options, max_steps=step_limit)) as session:
            _run_session(
                session, "evaluating", None, [periodic_tasks.make_stall_task(session, stall_steps)], None, progress
            )
        return session.run

    if max_steps:
        return play_episodes(max_steps)
    if getattr(env, "is_endless", None) is not True:
        run = play_episodes(NEVER, NEVER if _has_time_limit(env) else _STALL_STEPS * env_count)
        if not run.stopped:
            return run
    return replace(play_episodes(EVALUATION_STEPS), cut_at=EVALUATION_STEPS)


def _has_time_limit(env: Any) -> bool:
    """The text of a Gymnasium environment names each of its wrappers."""
    if isinstance(env, TableEnv):
        return env.time_limit is not None
    base = getattr(env, "unwrapped", env)
    texts = base.call("__str__") if hasattr(base, "num_envs") and hasattr(base, "call") else [str(env)]
    return all("<TimeLimit<" in text for text in texts)


def _run_session(
    session: Session,
    label: str,
    steps: int | None,
    tasks: list[periodic_tasks.PeriodicTask],
    stability: periodic_tasks.StabilityMonitor | None,
    progress: bool | None,
) -> None:
    run, episodes = session.run, session.run_options.episodes
    pauses: Iterator[None]
    with show_progress(label, steps or episodes, progress) as report:
        if can_compile(session, steps):
            game = CompiledGame(session, steps, stability.stable_steps if stability else None)
            pauses, interval = game.drive(), _COMPILED_PROGRESS_INTERVAL if report else _COMPILED_INTERVAL
            if stability:
                stability.attach_progress(game.progress)
        else:
            pauses, interval = drive_env(session), 1 if report or stability else _STEPPED_INTERVAL
        while True:
            due = [run.steps - run.steps % task.interval + task.interval for task in tasks]
            session.pause_at = min(steps or NEVER, run.steps + interval, *due)
            next(pauses)
            session.poll_frozen_agents()
            for task, due_step in zip(tasks, due):
                if run.steps >= due_step:
                    task.run(False)
            if report:
                report(run.steps if steps or not episodes else session.episode_count)
            if stability and stability.is_stable():
                run.converged_at = run.steps
            if run.steps == steps or session.episode_count == episodes or run.stopped or run.converged_at:
                break
    for task in tasks:
        task.run(True)


def _validate_counts(**counts: Any) -> list[Any]:
    for name, value in counts.items():
        if value is not None and not (hasattr(value, "__float__") and value >= 1 and value % 1 == 0):
            raise create_field_error(name, f"must be a whole number >= 1 (got {truncate_repr(value)})")
    return [value and min(int(value), NEVER) for value in counts.values()]
