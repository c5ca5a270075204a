"""`POST /v1/calls`: many calls to many agents in one request."""

from typing import Any

from pydantic import TypeAdapter

from tabq_core import limits
from tabq_core.batches.batch import check_q_value_count
from tabq_core.errors import Error, InvalidRequest, create_too_large_error
from tabq_core.schema.settings import check_id
from tabq_core.schema.validation import validate
from tabq_core.tables.learning import Reply
from tabq_service.jobs.decisions import DECISION_JOBS
from tabq_service.jobs.engine import Engine
from tabq_service.jobs.job import Job
from tabq_service.jobs.schemas import CallBody
from tabq_service.jobs.steps import Act, Learn, Step

_CALL = TypeAdapter(CallBody)


def run_calls(engine: Engine, calls: list[Any], key: bytes, digest: bytes) -> list[Reply | Error]:
    """Run calls, with one transaction for each agent.

    Args:
        engine: The worker's engine.
        calls: The unvalidated calls.
        key: The request's idempotency key, or empty.
        digest: The digest of that key and the request.

    Returns:
        Each call's reply or error, in order.

    Raises:
        InvalidRequest: The request exceeds a limit, or `key` was used with another request.
    """
    groups: dict[str, list[Job]] = {}
    jobs: list[Job] = []
    written: set[str] = set()
    for call in calls:
        try:
            body = validate(_CALL, call)
            agent_id = check_id(body["agent"], "agent")
            # An agent's first write takes the plain key, so that using the key on any route again is noticed.
            job = _create_job(body, key + b"\n%d" % len(jobs) if key and agent_id in written else key, digest)
            groups.setdefault(agent_id, []).append(job)
            if job.receipt_key:
                written.add(agent_id)
        except Error as error:
            job = Job()
            job.result = error
        jobs.append(job)
    if (
        sum(job.items for job in jobs) > limits.MAX_ITEMS
        or sum(job.transitions for job in jobs) > limits.MAX_COLUMN_LENGTH
    ):
        raise create_too_large_error(
            f"calls: over the limit of {limits.MAX_ITEMS:,} calls and listed transitions, or of "
            f"{limits.MAX_COLUMN_LENGTH:,} transitions in all; split the request"
        )
    _check_size(engine, groups)
    engine.run_groups(groups)
    engine.run_due_plans(groups)

    results = [job.result or Error("not run") for job in jobs]
    reused = [each for each in results if isinstance(each, Error) and each.code == "key_reused"]
    if reused and not any(job.receipt_key and isinstance(job.result, dict) for job in jobs):
        raise reused[0]
    return [
        each.with_prefix(f"calls[{index}]: ") if isinstance(each, Error) else each for index, each in enumerate(results)
    ]


def _create_job(call: CallBody, key: bytes, digest: bytes) -> Job:
    if len(call) == 2:
        if "step" in call:
            return Step(call["step"], key, digest)
        if "act" in call:
            return Act(call["act"])
        if "transitions" in call:
            return Learn(call["transitions"], key, digest)
        for name, body in call.items():
            if name != "agent":
                return DECISION_JOBS[name](body, key, digest)
    raise InvalidRequest(
        "send exactly one of `act`, `step`, `transitions`, `decide`, `reward` and `end_episode` beside `agent`"
    )


def _check_size(engine: Engine, groups: dict[str, list[Job]]) -> None:
    """A row counts once for each call that touches it, since each call's reply holds it."""
    max_state_count = sum(2 * job.transitions or 1 for jobs in groups.values() for job in jobs)
    if max_state_count * limits.MAX_ACTIONS <= limits.MAX_Q_VALUES:
        return

    def count_q_values(reread: bool) -> int:
        specs = engine.get_specs(groups, reread).items()
        # Checking a call takes memory for each action, even if it touches no row.
        if (min_count := sum(len(groups[each]) * spec.width for each, spec in specs)) > limits.MAX_Q_VALUES:
            return min_count
        return sum(len(job.get_read_set(spec).rows) * spec.width for each, spec in specs for job in groups[each])

    if count_q_values(reread=False) > limits.MAX_Q_VALUES:  # but an agent may have been replaced since it was last seen
        check_q_value_count(count_q_values(reread=True))
