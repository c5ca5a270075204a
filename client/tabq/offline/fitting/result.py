"""The result of a fit."""

from dataclasses import dataclass

from tabq.data.results import PlanResult
from tabq.offline.evaluation import Report
from tabq.remote.agent import Agent


@dataclass(slots=True)
class FitResult:
    """The result of `Client.fit`. `states`, `pairs_tried` and `coverage` include what the agent held before.

    Attributes:
        agent: The fitted agent.
        rows: The number of rows read.
        used: The number of transitions learned.
        skipped: `rows` minus `used`.
        episodes: The number of episodes found.
        states: The agent's number of states.
        pairs_tried: The number of visited state-action pairs.
        coverage: `pairs_tried` as a fraction of all pairs.
        columns: The column names by role.
        ignored: The names of the other columns.
        notes: How the log was interpreted.
        plan: The planning result, or None without `remember`.
        report: The policy's evaluation, or None, with the cause in `notes`.
    """

    agent: Agent
    rows: int
    used: int
    skipped: int
    episodes: int
    states: int
    pairs_tried: int
    coverage: float
    columns: dict[str, list[str]]
    ignored: list[str]
    notes: list[str]
    plan: PlanResult | None
    report: Report | None
