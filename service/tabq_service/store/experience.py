"""Reading an agent's stored transitions by number, and the lease that lets one request plan at a time."""

from collections.abc import Iterator
from contextlib import contextmanager
from itertools import batched

from tabq_core.batches.experience import get_record_keys
from tabq_core.formats.sections import EXPERIENCE
from tabq_service.store import layout
from tabq_service.store.commands import Command
from tabq_service.store.executor import RedisExecutor

_PAGE_RECORDS = 5000
_LEASE_SECONDS = 5  # it only saves duplicate work: the commit of a plan checks that no other came first


def read_records(executor: RedisExecutor, agent_id: str, numbers: range) -> list[bytes]:
    """Return the records with these numbers, in order, except those that have been evicted."""
    key = layout.get_keys(agent_id).get_section(EXPERIENCE.name)
    pages = batched(get_record_keys(numbers.start, numbers.stop), _PAGE_RECORDS, strict=False)
    return [record for page in pages for record in executor.execute(Command(key, (b"HMGET", key, *page))) if record]


@contextmanager
def lease_plan(executor: RedisExecutor, agent_id: str) -> Iterator[bool]:
    """Yield whether no other request is planning for the agent."""
    key = layout.get_keys(agent_id).get_section("plan_lease")
    is_leased = bool(executor.execute(Command(key, (b"SET", key, 1, b"NX", b"EX", _LEASE_SECONDS))))
    try:
        yield is_leased
    finally:
        if is_leased:
            executor.execute(Command(key, (b"DEL", key)))
