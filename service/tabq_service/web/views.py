"""The API's routes. Each docstring is the route's entry in the OpenAPI document."""

import re
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any

from flask import Response
from prometheus_client import CONTENT_TYPE_LATEST

from tabq_core import limits
from tabq_core.batches.experience import get_record_range, records_to_columns
from tabq_core.errors import Conflict, Error, InvalidRequest, Unavailable, truncate_repr
from tabq_core.formats.export import Contents
from tabq_core.planning.rebuild import compile_planner
from tabq_core.schema.settings import (
    AGENT_ID_PATTERN,
    Settings,
    check_id,
    create_settings,
    describe_differences,
    drop_empty_fields,
)
from tabq_core.tables import history
from tabq_core.tables.decision_store import is_expiry_due
from tabq_core.tables.learning import Reply
from tabq_core.tables.rows import SetRowsBody, rows_to_json
from tabq_service import metrics
from tabq_service.background import run_in_thread
from tabq_service.jobs import decisions, planner, schemas, transfer
from tabq_service.jobs.calls import run_calls
from tabq_service.jobs.edits import Configure, ReadRows, SetRows
from tabq_service.jobs.job import describe_agent
from tabq_service.jobs.steps import Act, Learn, Step
from tabq_service.store import agents, experience, health, layout, scans
from tabq_service.store.metadata import AgentMetadata, read_metadata
from tabq_service.web import bodies, replies
from tabq_service.web.access import check_acts_only
from tabq_service.web.admission import PLAN, SINGLE, TRANSFER
from tabq_service.web.problems import problem
from tabq_service.web.queries import AgentsQuery, CurvesQuery, ImportQuery, Paging, TableQuery
from tabq_service.web.routing import ApiRequest, route

AGENT = "/v1/agents/{id}"
_ADVICE_ROWS = 1000
JSON_LINES = "application/jsonl"
_DECISION_ROUTE: dict[str, Any] = {"keyed": True, "kind": SINGLE, "follows_traces": True}


@route(
    "PUT",
    AGENT,
    body=Settings,
    view_validates=True,
    reply=replies.Agent,
    statuses=(200, 201),
    keyed=True,
    query=ImportQuery.get_parameters(),
    kind=SINGLE,
)
def create_agent(request: ApiRequest) -> tuple[Reply, int]:
    """Create an agent, or open one whose current or first settings agree with every field sent."""
    settings, executor, replacing = create_settings(request.body), request.engine.executor, ImportQuery.read().replace
    if settings.algorithm == "dyna_q" or settings.bins == "auto":
        run_in_thread(compile_planner)
    while True:
        if (existing := agents.find_agent(executor, request.agent_id)) and not replacing:
            first = agents.read_first_settings(executor, request.agent_id) or existing.spec.settings
            fields = [name for name in drop_empty_fields(request.body) if describe_differences(first, settings, [name])]
            if differing := describe_differences(existing.spec.settings, settings, fields):
                fix = "change it with PATCH, or give `replace`"
                raise Conflict(f"agent {request.agent_id!r} exists ({differing}); {fix}", "agent_exists")
            return describe_agent(existing), 200
        if agents.create_agent(
            executor, request.agent_id, Contents(settings), origin=request.digest, replaces=existing
        ) and (created := agents.find_agent(executor, request.agent_id)):
            return describe_agent(created), 201


@route("GET", AGENT, reply=replies.Agent, kind=SINGLE)
def get_agent(request: ApiRequest) -> Reply:
    """An agent's settings and counters."""
    metadata = _read_metadata(request)
    if is_expiry_due(metadata.spec.settings, metadata.counters, time.time()):
        with suppress(Unavailable):  # a Redis that refuses writes still serves reads
            request.engine.run_queued(request.agent_id, decisions.RequestExpiry())
            metadata = _read_metadata(request)
    read_page = partial(scans.read_table_page, request.engine.executor, metadata, None, _ADVICE_ROWS)
    return describe_agent(metadata, get_keys=lambda: read_page()[0])


@route("PATCH", AGENT, body=schemas.SomeSettings, view_validates=True, reply=replies.Agent, kind=SINGLE)
def configure_agent(request: ApiRequest) -> Reply:
    """Change some settings."""
    return request.engine.run_alone(request.agent_id, Configure(request.body))


@route("DELETE", AGENT, statuses=(204,), kind=SINGLE)
def delete_agent(request: ApiRequest) -> Response:
    """Delete an agent and all that it has learned."""
    agents.delete_agent(request.engine.executor, request.agent_id)
    return Response(status=204)


@route("GET", "/v1/agents", reply=replies.AgentPage, query=AgentsQuery.get_parameters())
def list_agents(request: ApiRequest) -> Reply:
    """List agents in the order of their ids."""
    return _list_agents(request, AgentsQuery.read(), points=0)


@route("GET", "/v1/curves", reply=replies.CurvePage, query=CurvesQuery.get_parameters())
def list_curves(request: ApiRequest) -> Reply:
    """List agents with their learning curves: a whole experiment in one request."""
    query = CurvesQuery.read()
    return _list_agents(request, query, query.points)


@route("POST", AGENT + "/act", body=schemas.ActBody, reply=replies.ActReply, kind=SINGLE, read_only=True)
def act(request: ApiRequest) -> Reply:
    """Choose an action. Writes nothing."""
    return request.engine.run_alone(request.agent_id, Act(request.body))


@route(
    "POST",
    AGENT + "/step",
    body=schemas.StepBody,
    reply=replies.StepReply,
    keyed=True,
    kind=SINGLE,
    follows_traces=True,
)
def step(request: ApiRequest) -> Reply:
    """Learn from one transition, then choose the next action from the updated table."""
    return request.engine.run_queued(request.agent_id, Step(request.body, request.idempotency_key, request.digest))


@route("POST", AGENT + "/decide", body=schemas.DecideBody, reply=replies.DecideReply, **_DECISION_ROUTE)
def decide(request: ApiRequest) -> Reply:
    """Choose an action, and store the decision until its reward comes.

    A decision is learned once it has its reward and a successor: the stream's next decision, or the end of its
    episode. With `previous_reward`, this one call is a whole learning loop.
    """
    return _run_decision_job(request, decisions.Decide)


@route("POST", AGENT + "/reward", body=schemas.RewardBody, reply=replies.RewardReply, **_DECISION_ROUTE)
def reward(request: ApiRequest) -> Reply:
    """Give a decision its reward, at any time and in any order.

    The same reward again is a replay. With `trace`, a stream's decisions are learned in the order they were made.
    """
    return _run_decision_job(request, decisions.Reward)


@route("POST", AGENT + "/end_episode", body=schemas.EndEpisodeBody, reply=replies.RewardReply, **_DECISION_ROUTE)
def end_episode(request: ApiRequest) -> Reply:
    """End a stream's episode, so that its last decision needs no other to follow it."""
    return _run_decision_job(request, decisions.EndEpisode)


@route("POST", AGENT + "/decisions", body=schemas.AdoptDecisionsBody, reply=replies.RewardReply, keyed=True)
def adopt_decisions(request: ApiRequest) -> Reply:
    """Take over the pending decisions of an actor that closes."""
    job = decisions.AdoptDecisions(request.body, request.idempotency_key, request.digest)
    return request.engine.run_alone(request.agent_id, job)


@route("POST", AGENT + "/transitions", body=schemas.BatchBody, reply=replies.BatchReply, keyed=True)
def learn(request: ApiRequest) -> Reply:
    """Learn from a batch, in order, all or nothing."""
    return request.engine.run_queued(request.agent_id, Learn(request.body, request.idempotency_key, request.digest))


@route(
    "POST",
    "/v1/calls",
    body=schemas.CallsBody,
    reply=replies.CallsReply,
    keyed=True,
    read_only=True,
    check_read_only=check_acts_only,
)
def calls(request: ApiRequest) -> Reply:
    """Serve many agents at once.

    One agent's calls run in order and commit together, and a bad call fails alone. Sending the body
    again with its key finishes what failed and repeats nothing.
    """
    results = run_calls(request.engine, request.body["calls"], request.idempotency_key, request.digest)
    return {"results": [{"error": problem(each)} if isinstance(each, Error) else each for each in results]}


@route("GET", AGENT + "/table", reply=replies.TablePage, query=TableQuery.get_parameters())
def get_table(request: ApiRequest) -> Reply:
    """A page of the table, in no particular order."""
    query = TableQuery.read()
    return _retry_if_replaced(
        lambda: _read_page(request, _read_metadata(request), query.cursor, query.limit, query.probabilities)
    )


@route("PATCH", AGENT + "/table", body=SetRowsBody, reply=replies.Rows, keyed=True)
def set_rows(request: ApiRequest) -> Reply:
    """Set the values of some rows: a warm start. They count as `visit_count` updates."""
    return request.engine.run_alone(
        request.agent_id, SetRows(request.body["rows"], request.idempotency_key, request.digest)
    )


@route("POST", AGENT + "/rows", body=schemas.ReadRowsBody, reply=replies.RowsReply, read_only=True)
def read_rows(request: ApiRequest) -> Reply:
    """Read the agent, the stored rows of some states and a page of the table: what an actor needs."""
    body, probabilities = request.body, bool(request.body.get("probabilities"))

    def read() -> Reply:
        job = ReadRows(body.get("states", []), probabilities)
        reply = request.engine.run_alone(request.agent_id, job)
        page = _read_page(request, job.metadata, body.get("cursor"), body.get("limit", 0), probabilities)
        return reply | page | {"rows": page["rows"] + reply["rows"]}

    return _retry_if_replaced(read)


@route("POST", AGENT + "/seeds", body=schemas.SeedLeaseBody, reply=replies.SeedLease)
def lease_seed(request: ApiRequest) -> Reply:
    """Number the open actors that use one seed, so that each can derive a random stream of its own."""
    seed, holder, release = request.body["seed"], request.body["holder"], bool(request.body.get("release"))
    return {"index": agents.lease_seed(request.engine.executor, _read_metadata(request), seed, holder, release)}


@route("GET", AGENT + "/experience", reply=replies.ExperiencePage, query=Paging.get_parameters())
def get_experience(request: ApiRequest) -> Reply:
    """A page of the stored transitions, oldest first, as columns that a batch accepts."""
    query, metadata = Paging.read(), _read_metadata(request)
    stored = get_record_range(metadata.spec, metadata.counters)
    start = max(stored.start, int(_check_cursor(query.cursor, r"[0-9]{1,16}") or 0))
    page = range(start, stored.stop)[: min(query.limit, limits.get_max_rows_per_request(metadata.spec.width))]
    columns = records_to_columns(metadata.spec, experience.read_records(request.engine.executor, metadata.id, page))
    return {"columns": columns, "cursor": str(page.stop) if page.stop < stored.stop else None}


@route("GET", AGENT + "/history", reply=replies.History, kind=SINGLE)
def get_history(request: ApiRequest) -> Reply:
    """The learning curve of the whole run, in at most 256 points."""
    metadata = request.engine.executor.run(read_metadata(request.agent_id, with_curve=True))
    return {"points": history.curve_to_records(history.build_curve(metadata.points, metadata.counters["steps"]))}


@route("POST", AGENT + "/plan", body=schemas.PlanBody, reply=replies.PlanReply, kind=PLAN)
def plan(request: ApiRequest) -> Reply:
    """Solve the remembered outcomes by value iteration,, or rebuild the table from the experience.

    Needs `remember`, `dyna_q` or automatic bins.
    """
    return planner.plan(request.engine, request.agent_id)


@route("GET", AGENT + "/export", reply=JSON_LINES, kind=TRANSFER)
def export_agent(request: ApiRequest) -> Response:
    """The whole agent at one moment, as JSON Lines. The last line says that it is complete."""
    download = {"Content-Disposition": f'attachment; filename="{request.agent_id}.jsonl"'}
    return Response(transfer.export_agent(request.engine, request.agent_id), headers=download, content_type=JSON_LINES)


@route(
    "POST",
    AGENT + "/import",
    body="application/octet-stream",
    reply=replies.Agent,
    statuses=(201,),
    keyed=True,
    query=ImportQuery.get_parameters(),
    kind=TRANSFER,
)
def import_agent(request: ApiRequest) -> tuple[Reply, int]:
    """Make a new agent from the JSON Lines of an export, whole or not at all."""
    config = request.engine.config
    chunks = bodies.read_chunks(request.environ, config.max_import_bytes, config.upload_seconds)
    return describe_agent(
        transfer.import_agent(request.engine, request.agent_id, chunks, request.digest, ImportQuery.read().replace)
    ), 201


@route("POST", AGENT + "/fork", body=schemas.ForkBody, reply=replies.Agent, statuses=(201,), keyed=True, kind=TRANSFER)
def fork_agent(request: ApiRequest) -> tuple[Reply, int]:
    """Copy the agent at one moment, with its visits and counters."""
    new_id, settings = check_id(request.body["id"]), request.body.get("settings", {})
    replacing = bool(request.body.get("replace"))
    return describe_agent(
        transfer.fork_agent(request.engine, request.agent_id, new_id, settings, request.digest, replacing)
    ), 201


@route("GET", "/healthz", reply=replies.Health, public=True, kind=SINGLE)
def healthz(request: ApiRequest) -> Reply:
    """200 only if Redis answers."""
    health.check_writable(request.engine.executor)
    return {"status": "ok"}


@route("GET", "/metrics", reply="text/plain", kind=SINGLE)
def get_metrics(request: ApiRequest) -> Response:
    """Prometheus metrics, summed over this replica's workers, and the counts of decisions, summed over all agents."""
    totals = {}
    with suppress(Unavailable):  # the other metrics matter most while Redis is down
        totals = agents.sum_counters(request.engine.executor, metrics.AGENT_GAUGES)
    return Response(metrics.render_metrics(totals), content_type=CONTENT_TYPE_LATEST)


def _run_decision_job(request: ApiRequest, kind: type[decisions.DecisionJob]) -> Reply:
    return request.engine.run_queued(request.agent_id, kind(request.body, request.idempotency_key, request.digest))


def _read_metadata(request: ApiRequest) -> AgentMetadata:
    return request.engine.executor.run(read_metadata(request.agent_id))


def _list_agents(request: ApiRequest, query: AgentsQuery, points: int) -> Reply:
    ids, cursor = agents.list_ids(
        request.engine.executor, query.prefix, _check_cursor(query.cursor, AGENT_ID_PATTERN) or "", query.limit
    )
    listed = []
    for agent_id, metadata in agents.read_all_metadata(request.engine.executor, ids, with_curves=points > 0).items():
        if isinstance(metadata, Error):
            listed.append({"id": agent_id, "error": problem(metadata)})
        else:
            curve = (
                {"curve": history.build_curve(metadata.points, metadata.counters["steps"], points)} if points else {}
            )
            listed.append(describe_agent(metadata) | curve)
    return {"agents": listed, "cursor": cursor}


def _read_page(
    request: ApiRequest, metadata: AgentMetadata, cursor: str | None, limit: int, probabilities: bool
) -> Reply:
    limit = min(limit, limits.get_max_rows_per_request(metadata.spec.width))
    packed, cursor = scans.read_table_page(
        request.engine.executor, metadata, _check_cursor(cursor, scans.CURSOR), limit
    )
    rows = rows_to_json(*layout.build_table(metadata.spec, metadata.counters, packed), probabilities) if packed else []
    return {"rows": rows, "cursor": cursor}


def _retry_if_replaced(read: Callable[[], Reply]) -> Reply:
    while True:
        try:
            return read()
        except Unavailable as error:
            if error.code != "replaced":
                raise


def _check_cursor(cursor: str | None, pattern: str) -> str | None:
    if cursor and not re.fullmatch(pattern, cursor):
        raise InvalidRequest(f"cursor: send the one from the page before, or none (got {truncate_repr(cursor)})")
    return cursor
