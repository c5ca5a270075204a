"""Reading whole tables, a page at a time, while others go on writing."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from hashlib import blake2s

import numpy as np

from tabq_core.errors import Unavailable
from tabq_core.formats.export import Contents, Page
from tabq_core.formats.sections import (
    BULK_PAGE_FACTOR,
    SECTIONS,
    STREAMS,
    Section,
    get_page_size,
    get_persistent_sections,
)
from tabq_service.background import start_greenlet
from tabq_service.store import layout
from tabq_service.store.commands import Command, Script
from tabq_service.store.executor import RedisExecutor
from tabq_service.store.metadata import AgentMetadata, create_token, parse_metadata, read_metadata

CURSOR = r"[0-9a-f]{8}-[0-9]{1,19}-[0-9a-f]{0,16}"
_SNAPSHOT = Script("snapshot", with_run_id=True)
_MAX_BUCKET_SIZE = 16
_HAS_WRITES, _HAS_DELETIONS = 2, 3  # replies of snapshot.lua
_PAGE_KEY_BYTES = 2**22  # a page of long states ends early
_SHORT_FIELD_BYTES, _SAMPLE_ITEMS = 256, 200

Fields = dict[bytes, bytes]


def _scan(executor: RedisExecutor, key: bytes, cursor: bytes, count: int) -> tuple[bytes, bytes, list[bytes]]:
    """Return the server's run id, the next cursor, which is valid only for that run, and fields with their values."""
    run_id, (cursor, items) = executor.execute(Command(key, (b"HSCAN", key, cursor, b"COUNT", count), with_run_id=True))
    return run_id, cursor, items


def _check_incarnation(executor: RedisExecutor, metadata: AgentMetadata) -> None:
    """Raise unless the agent still has its incarnation, which proves that earlier reads were of that agent."""
    key = layout.get_keys(metadata.id).agent
    if executor.execute(Command(key, (b"HGET", key, b"incarnation"))) != metadata.incarnation:
        executor.run(read_metadata(metadata.id))  # raises NotFound if the agent was deleted
        raise Unavailable(f"agent {metadata.id!r} was replaced while it was being read; try again", "replaced")


def _check_run_id(run_id: bytes, expected: bytes) -> None:
    if run_id != expected:
        raise Unavailable("Redis restarted while the table was being read; try again", "interrupted")


def _scan_hash(
    executor: RedisExecutor, key: bytes, page_size: int, check_page: Callable[[bytes, list[bytes]], None]
) -> Iterator[Fields]:
    """Yield the pages of the hash `key`. Redis reads the next page while the caller processes one.

    `check_page` gets the run id and each page's fields and values. It runs first, or it would wait for that next read.
    """
    first_run_id, cursor, items = _scan(executor, key, b"0", page_size)
    while True:
        check_page(first_run_id, items)
        sample = items[:_SAMPLE_ITEMS]
        count = page_size * (BULK_PAGE_FACTOR if sum(map(len, sample)) < _SHORT_FIELD_BYTES * len(sample) / 2 else 1)
        next_page = start_greenlet(_scan, executor, key, cursor, count) if cursor != b"0" else None
        yield dict(zip(items[::2], items[1::2]))
        if not next_page:
            return
        run_id, cursor, items = next_page()
        _check_run_id(run_id, first_run_id)


def scan_section(executor: RedisExecutor, metadata: AgentMetadata, section: Section) -> Iterator[dict[bytes, bytes]]:
    """Return, in pages, every field of `section` that exists throughout the scan.

    A field may repeat if a commit deletes others meanwhile. `open_snapshot` reads each exactly once.
    """
    key, page_size = layout.get_keys(metadata.id).get_section(section.name), section.get_page_size(metadata.spec)
    return map(section.migrate, _scan_hash(executor, key, page_size, lambda *_: _check_incarnation(executor, metadata)))


def count_fields(executor: RedisExecutor, agent_id: str, section: Section) -> int:
    """Return the number of stored fields in an agent's `section`."""
    key = layout.get_keys(agent_id).get_section(section.name)
    return int(executor.execute(Command(key, (b"HLEN", key))))


def read_table_page(
    executor: RedisExecutor, metadata: AgentMetadata, position: str | None, limit: int
) -> tuple[dict[bytes, bytes], str | None]:
    """Return up to `limit` stored rows from `position`, and the next position or None.

    HSCAN returns whole buckets, so a position may point inside a bucket.
    """
    run, cursor, after = position.encode().split(b"-") if position else (b"", b"0", b"")
    rows: dict[bytes, bytes] = {}
    count = 1 if after else limit
    while remaining := limit - len(rows):
        count = max(1, min(count, remaining - _MAX_BUCKET_SIZE, get_page_size(metadata.spec.width)))
        current_run, next_cursor, flat_items = _scan(executor, layout.get_keys(metadata.id).rows, cursor, count)
        items = dict(zip(flat_items[::2], flat_items[1::2]))
        if current_run != run:
            run = current_run
            if cursor != b"0":  # Redis restarted, and only starting again misses nothing
                cursor, after = b"0", b""
                continue
        if after:
            items = {key: row for key, row in items.items() if _get_sort_key(key) > after}
        if len(items) <= remaining:
            rows |= items
            cursor, after, count = next_cursor, b"", limit
            if cursor == b"0" or sum(map(len, rows)) > _PAGE_KEY_BYTES:
                break
        elif count > 1:
            count = 1
        else:
            taken = sorted(items, key=_get_sort_key)[:remaining]
            rows |= {key: items[key] for key in taken}
            after = _get_sort_key(taken[-1])
    _check_incarnation(executor, metadata)
    return rows, None if cursor == b"0" and not after else b"-".join([run, cursor, after]).decode()


def _get_sort_key(key: bytes) -> bytes:
    return blake2s(key, digest_size=8).hexdigest().encode()


@dataclass
class Snapshot:
    """An agent as it was at one moment. Nothing is copied unless a writer overwrites it."""

    executor: RedisExecutor
    name: bytes
    metadata: AgentMetadata
    contents: Contents
    traces: dict[str, bytes]
    _status: int = 0  # the last reply of snapshot.lua

    def read_pages(self) -> Iterator[Page]:
        """Yield the pages of every section, with values as they are stored."""
        for name, section in SECTIONS.items():
            if section is STREAMS:
                yield name, self.traces
            elif self.contents.sizes[name]:
                yield from self._read_section(section)

    def _read_section(self, section: Section) -> Iterator[Page]:
        remaining = self.contents.sizes[section.name]
        # Only deletions make a field repeat. Until one happens, its hash is kept in 8 bytes rather than in a set.
        recent_hashes, hashes = bytearray(), set[int]()
        for page in self._scan_with_undo(section):
            if self._status == _HAS_DELETIONS:
                hashes.update(memoryview(bytes(recent_hashes)).cast("q"))
                recent_hashes.clear()
            if self._status >= _HAS_WRITES:
                page = {key: value for key, value in page.items() if value and hash(key) not in hashes}
            recent_hashes += np.fromiter(map(hash, page), np.int64, len(page)).tobytes()
            yield section.name, section.migrate(page)
            if not (remaining := remaining - len(page)):
                return
        raise _create_interrupted_error()

    def _scan_with_undo(self, section: Section) -> Iterator[Fields]:
        """Yield the section's pages and then the undo hash's, which hold the fields that the first scan missed."""
        prefix, page_size = self.name + section.name.encode(), section.get_page_size(self.metadata.spec)
        keys = layout.get_keys(self.metadata.id)
        yield from _scan_hash(
            self.executor, keys.get_section(section.name), page_size, partial(self._undo_writes, prefix)
        )
        for page in _scan_hash(self.executor, keys.undo, page_size, lambda run_id, _: self._renew_lease(run_id)):
            yield {key.removeprefix(prefix): value for key, value in page.items() if key.startswith(prefix)}

    def _undo_writes(self, prefix: bytes, run_id: bytes, items: list[bytes]) -> None:
        """Restore, in `items`, each value that a commit has overwritten since the snapshot opened."""
        self._renew_lease(run_id)
        if self._status >= _HAS_WRITES and items:
            key = layout.get_keys(self.metadata.id).undo
            saved = self.executor.execute(Command(key, (b"HMGET", key, *(prefix + field for field in items[::2]))))
            items[1::2] = [value if old is None else old for value, old in zip(items[1::2], saved)]
            self._renew_lease(run_id)

    def _renew_lease(self, expected_run_id: bytes) -> None:
        """A renewal after a read proves that the snapshot was open during that read."""
        run_id, self._status = self.executor.execute(_build_lease_command(self.metadata.id, self.name, b"renew"))
        if not self._status:
            _check_incarnation(self.executor, self.metadata)
            raise _create_interrupted_error()
        _check_run_id(run_id, expected_run_id)


def _create_interrupted_error() -> Unavailable:
    return Unavailable("the read of the table timed out or was interrupted; try again", "interrupted")


@contextmanager
def open_snapshot(executor: RedisExecutor, agent_id: str) -> Iterator[Snapshot]:
    """Yield a snapshot of an agent, and close it afterwards. Raises `NotFound` if the agent does not exist."""
    name = create_token()
    try:
        if (reply := executor.execute(_build_lease_command(agent_id, name, b"open"))[1]) is None:
            executor.run(read_metadata(agent_id))
            raise Unavailable("the connection to Redis broke; try again", "interrupted")
        metadata = executor.run(parse_metadata(agent_id, reply, with_curve=True))
        newer, older, *sizes = reply[8:]
        notes = older + newer
        traces = {
            field.removeprefix(layout.TRACE_NOTE).decode(): trace
            for field, trace in zip(notes[::2], notes[1::2])
            if field.startswith(layout.TRACE_NOTE)
        }
        contents = Contents(metadata.spec.settings, metadata.counters, metadata.points, {STREAMS.name: len(traces)})
        contents.sizes.update({section.name: size for section, size in zip(get_persistent_sections(), sizes)})
        yield Snapshot(executor, name, metadata, contents, traces)
    finally:
        with suppress(Unavailable):  # then its lease runs out
            executor.execute(_build_lease_command(agent_id, name, b"close"))


def _build_lease_command(agent_id: str, name: bytes, action: bytes) -> Command:
    keys = layout.get_keys(agent_id)
    return _SNAPSHOT((*keys.common, keys.undo, *keys.get_sections()), name, action)
