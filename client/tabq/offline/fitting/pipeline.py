"""Runs a fit: validates the log, creates the agent, sends the transitions, plans and reports."""

import math
from collections.abc import Iterator
from contextlib import closing
from dataclasses import replace
from typing import Any

import orjson

from tabq.data.codec import encode_json
from tabq.data.results import PlanResult
from tabq.offline.evaluation import Report
from tabq.offline.evaluation.policy_gain import MIN_EPISODES, estimate_policy_gain
from tabq.offline.evaluation.steps import StepSpool
from tabq.offline.fitting.result import FitResult
from tabq.offline.fitting.validation import ValidatedLog, validate_log
from tabq.offline.logs.cells import DISCOUNT_HINT
from tabq.offline.logs.sources import LogReadOptions
from tabq.remote.agent import Agent, get_agent_path
from tabq.remote.transport import Transport
from tabq.remote.uploads import upload_transitions
from tabq.utils.progress import show_progress
from tabq.utils.spool import Spool
from tabq_core.batches.batch import Batch
from tabq_core.errors import Conflict, Error, NotFound
from tabq_core.schema.settings import Settings, create_settings, drop_empty_fields

_DEFAULT_SETTINGS = {"remember": True, "tried_only": True, "caution": 2, "epsilon": 0}
_MAX_GAP_FRACTION = 0.25  # above this fraction of transitions, the rows count as shuffled


def fit_agent(
    transport: Transport,
    agent_id: str,
    source: Any,
    options: LogReadOptions,
    overrides: dict[str, Any],
    append: bool,
    progress: bool | None,
) -> FitResult:
    """Fits an agent to a log.

    Args:
        transport: The connection to the service.
        agent_id: The agent to create or open.
        source: A file path or a pandas DataFrame.
        options: The read options.
        overrides: The settings that the caller gave.
        append: Whether the agent may already have learned.
        progress: Whether to show a progress bar. None shows one on a terminal.

    Returns:
        The agent, statistics of the log, and the report.

    Raises:
        InvalidRequest: The log or a setting is invalid.
        Conflict: The agent is frozen, has other settings or has already learned, or planning failed.
    """
    overrides = drop_empty_fields(orjson.loads(encode_json(overrides)))
    agent = _find_agent(transport, agent_id, overrides, append)
    settings = Settings.model_validate(agent.info().settings) if agent else _validate_settings(overrides)
    if settings.frozen:
        raise Conflict("frozen: must be false during a fit (got true); freeze the agent afterwards", "frozen")
    with closing(Spool[Batch]()) as batches, closing(StepSpool()) as steps:
        log = validate_log(source, options, settings, bool(agent) or "actions" in overrides, batches, steps, progress)
        is_created = agent is None
        new_agent_settings = _add_defaults(overrides) | {"actions": log.spec.settings.actions}
        agent = agent or _open_agent(transport, agent_id, new_agent_settings, append)
        was_empty = not agent.info().states  # another client may have created it meanwhile
        _send_batches(agent, is_created and was_empty, batches, log.transition_count, progress)
        plan = _plan_agent(agent, log.transition_count) if settings.remember or log.spec.rebuilds else None
        report, notes = _create_report(log, steps, was_empty)
    info, parser = agent.info(), log.parser
    return FitResult(
        agent=agent,
        rows=parser.row_count,
        used=log.transition_count,
        skipped=parser.row_count - log.transition_count,
        episodes=log.builder.episode_count,
        states=info.states,
        pairs_tried=info.pairs_tried,
        coverage=info.pairs_tried / (info.states * len(agent.actions)),
        columns=parser.get_column_names(),
        ignored=parser.get_ignored_names(),
        notes=[*_iter_notes(log), *notes],
        plan=plan,
        report=report,
    )


def _add_defaults(overrides: dict[str, Any]) -> dict[str, Any]:
    """An agent that rebuilds its table from its experience does not need `remember` too."""
    rebuilds = overrides.get("algorithm") == "dyna_q" or overrides.get("bins") == "auto"
    return _DEFAULT_SETTINGS | ({"remember": False} if rebuilds else {}) | overrides


def _find_agent(transport: Transport, agent_id: str, overrides: dict[str, Any], append: bool) -> Agent | None:
    try:
        description = transport.request_json("GET", get_agent_path(agent_id))
    except NotFound:
        return None
    return _open_agent(transport, agent_id, {"actions": description["settings"]["actions"]} | overrides, append)


def _open_agent(transport: Transport, agent_id: str, settings: dict[str, Any], append: bool) -> Agent:
    """Creates or opens the agent. The service rejects `settings` that differ from an existing agent's."""
    agent = Agent(transport, transport.request_json("PUT", get_agent_path(agent_id), settings))
    if not append and (steps := agent.info().steps):
        raise Conflict(
            f"agent {agent.id!r} has already learned {steps:,} steps, and a log that is fitted twice counts double; "
            "give --append to add this log to them, or delete the agent first",
            "already_learned",
        )
    return agent


def _validate_settings(overrides: dict[str, Any]) -> Settings:
    """Validates a new agent's settings before the log is read, with a placeholder for unknown actions."""
    placeholders = {} if "actions" in overrides else {"actions": 1, "initial_q": 0}
    return create_settings(_add_defaults(overrides) | placeholders)


def _iter_notes(log: ValidatedLog) -> Iterator[str]:
    builder, total = log.builder, log.transition_count
    if builder.joins_rows and builder.layout == "after":
        yield "Episodes begin with a state alone, so each row holds the state that its action led to."
    elif builder.joins_rows:
        yield "There is no next-state column, so each row leads to the following row of its episode."
    if builder.last_rows_terminate:
        yield "Each episode's last row counts as terminated; if they were cut short, give --episode-end truncated."
    if "discount" in log.parser.role_indices:
        yield f"A discount of 0 counts as a termination; {DISCOUNT_HINT}."
    if not builder.episode_count:
        yield "No episode ends were found, so the log counts as one task that never ends."
    if total < log.parser.row_count:
        yield "A skipped row has no action, no known next state, or the weight 0."
    if log.unmatched_count:
        share = f"{log.unmatched_count:,} of {total:,} transitions ({log.unmatched_count / total:.1%})"
        yield f"{share} lead nowhere: the log has no action in their next state."
    if log.spec.keeps_experience and total > (capacity := log.spec.settings.experience_capacity):
        yield f"The agent keeps, and plans from, only the last {capacity:,} transitions: its `experience_capacity`."
    if not (log.spec.settings.remember or log.spec.rebuilds):
        yield "The agent does not have `remember`, so it learned from each row once and made no plan."


def _create_report(log: ValidatedLog, steps: StepSpool, was_empty: bool) -> tuple[Report | None, list[str]]:
    """Returns the report, or None and a note with the cause."""
    settings = log.spec.settings
    if not (settings.remember and settings.tried_only) or log.spec.average_reward:
        cause = "it needs `remember`, `tried_only` and a discounted objective"
    elif log.spec.keeps_experience and log.spec.bins:
        cause = "it needs an `experience_capacity` of 0 if the agent has bins"
    elif not was_empty:
        cause = "the agent holds more than this log; fit all the logs together"
    elif "weight" in log.parser.role_indices:
        cause = "weighted rows are not episodes"
    elif log.builder.gap_count > _MAX_GAP_FRACTION * log.transition_count:
        cause = "rows often do not start where the one before led; sort them, and name the episodes with --episode"
    elif log.builder.run_count < MIN_EPISODES:
        cause = f"it takes {MIN_EPISODES} episodes to tell whether the policy is better"
    else:
        try:
            return _apply_confounding(estimate_policy_gain(steps, log.spec), log.confounded_dimension), []
        except Conflict as error:
            cause = error.detail
    return None, [f"There is no report: {cause}."]


def _apply_confounding(report: Report, dimension: str | None) -> Report:
    if dimension is None:
        return report
    cause = (
        f"Within a bin, state{dimension} predicts the logged action, so the bins are coarser than what the logged "
        "policy observed and the gain cannot be estimated. Use finer `bins`, with edges where that policy switches."
    )
    return replace(report, low=-math.inf, high=math.inf, verdict="unclear", cause=cause)


def _send_batches(agent: Agent, is_new: bool, batches: Spool[Batch], total: int, progress: bool | None) -> None:
    stored_count = 0
    try:
        with show_progress("Learning", total, progress) as report_progress:
            for batch in batches:
                stored_count += upload_transitions(agent, batch, omit_rows=True).applied
                if report_progress:
                    report_progress(stored_count)
    except BaseException as error:  # including KeyboardInterrupt
        stored = f"At least the first {stored_count:,} of {total:,} transitions are stored"
        outcome = _delete_agent(agent) if is_new else f"{stored}, and would count double if resent"
        if isinstance(error, Error):
            raise _extend_error(error, outcome) from None
        error.add_note(outcome)
        raise


def _delete_agent(agent: Agent) -> str:
    try:
        agent.delete()
    except Error:
        return f"Agent {agent.id!r} may hold part of the log; run `tabq delete {agent.id}` before you fit again"
    return "The new agent was deleted, so the fit can be run again"


def _plan_agent(agent: Agent, total: int) -> PlanResult:
    try:
        return agent.plan()
    except Error as error:
        raise _extend_error(
            error,
            f"Only the plan failed: all {total:,} transitions are stored, so do not fit them again. Remove the cause "
            f"(`agent.configure(gamma=...)` sets gamma), then run `tabq plan {agent.id}` or `agent.plan()`",
        ) from None


def _extend_error(error: Error, sentence: str) -> Error:
    return type(error)(f"{error.detail}. {sentence}", error.code, error.status)
