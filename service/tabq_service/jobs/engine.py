"""Runs a worker's jobs. Writes to one agent are queued and committed in groups."""

from collections import deque
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from threading import Lock

from tabq_core import limits
from tabq_core.batches.batch import get_max_transitions
from tabq_core.errors import Error
from tabq_core.schema.spec import Spec
from tabq_core.tables.learning import Reply
from tabq_service import metrics
from tabq_service.config import Config
from tabq_service.jobs.cache import Cache, CacheEntry
from tabq_service.jobs.job import Job
from tabq_service.jobs.time_slices import TimeSlicer
from tabq_service.jobs.transaction import Transaction
from tabq_service.store.agents import read_all_metadata
from tabq_service.store.executor import RedisExecutor
from tabq_service.store.metadata import AgentMetadata


@dataclass
class _Queue:
    jobs: deque[Job] = field(default_factory=deque)
    lock: Lock = field(default_factory=Lock)
    request_count: int = 0


class Engine:
    """Runs jobs. It is not thread-safe: it relies on gevent, which switches requests only at I/O and sleeps."""

    def __init__(self, config: Config) -> None:
        self.config = config
        self.executor = RedisExecutor(config.redis_url)
        self.on_plans_due: Callable[[Engine, list[str]], None] = lambda engine, agent_ids: None
        self._due_agents: set[str] = set()
        self._cache = Cache()
        self._queues: dict[str, _Queue] = {}

    def run_groups(self, groups: Mapping[str, Sequence[Job]]) -> None:
        """Run one transaction for each agent id in `groups`, with shared round trips. Sets each job's `result`."""
        slicer = TimeSlicer()
        transactions = [Transaction(self._cache, self.config.max_states, *group, slicer) for group in groups.items()]
        self.executor.run_all([each.run() for each in transactions])
        self._due_agents.update(each.agent_id for each in transactions if each.is_plan_due)
        if learned := sum(each.learned for each in transactions):
            metrics.TRANSITIONS.inc(learned)
        if replays := sum(each.replays for each in transactions):
            metrics.REPLAYS.inc(replays)

    def run_due_plans(self, agent_ids: Collection[str]) -> None:
        """Call `on_plans_due` for those of the agents whose last commit here left a plan due."""
        if self._due_agents and (due := [each for each in agent_ids if each in self._due_agents]):
            self._due_agents.difference_update(due)
            self.on_plans_due(self, due)

    def get_specs(self, agent_ids: Collection[str], reread: bool) -> dict[str, Spec]:
        """Return the settings of the agents that exist, by id: from the cache, unless `reread` is set."""
        known = {} if reread else {each: spec for each in agent_ids if (spec := self._cache.get_spec(each))}
        for agent_id, metadata in read_all_metadata(
            self.executor, [each for each in agent_ids if each not in known]
        ).items():
            if isinstance(metadata, AgentMetadata):
                self._cache[agent_id], known[agent_id] = CacheEntry(metadata.spec), metadata.spec
        return known

    def run_alone(self, agent_id: str, job: Job) -> Reply:
        """Run `job` in a transaction of its own, and return its reply or raise its error."""
        self.run_groups({agent_id: [job]})
        return _get_reply(job)

    def run_queued(self, agent_id: str, job: Job) -> Reply:
        """Run `job` in a group with other queued jobs of the agent, and return its reply or raise its error."""
        queue = self._queues.get(agent_id) or self._queues.setdefault(agent_id, _Queue())
        queue.jobs.append(job)
        queue.request_count += 1
        try:
            with queue.lock:
                while not job.done:
                    self._drain(agent_id, queue.jobs)
        finally:
            queue.request_count -= 1
            if not queue.request_count:
                del self._queues[agent_id]
        self.run_due_plans([agent_id])
        return _get_reply(job)

    def _drain(self, agent_id: str, queued: deque[Job]) -> None:
        group = [queued.popleft()]
        if queued:
            spec = self._cache.get_spec(agent_id)
            # A transition touches the rows of up to two states.
            capacity = limits.MAX_Q_VALUES // (2 * (spec.width * spec.tilings if spec else limits.MAX_ACTIONS))
            capacity = min(capacity, get_max_transitions(spec) if spec else limits.MAX_COLUMN_LENGTH)
            while queued and (capacity := capacity - group[-1].transitions) >= queued[0].transitions:
                group.append(queued.popleft())
        try:
            self.run_groups({agent_id: group})
        except BaseException:
            for job in group:
                job.result = None  # possibly computed, but not known to be stored
            raise
        finally:
            for job in group:
                job.done = True


def _get_reply(job: Job) -> Reply:
    if isinstance(job.result, dict):
        return job.result
    raise job.result or Error("the group that held this request failed; send it again with the same key")
