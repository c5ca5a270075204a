"""A local copy of an agent's table, fetched as it is needed."""

from collections.abc import Callable, Iterable, Sequence
from operator import itemgetter
from typing import Any, NamedTuple, override

import numpy as np
import orjson

from tabq.agents.base import Reply
from tabq.data.codec import parse_spec
from tabq.remote.transport import Transport
from tabq_core import limits
from tabq_core.batches.batch import factorize_integers
from tabq_core.errors import Conflict
from tabq_core.kernel import entry_points
from tabq_core.kernel.state import BLANK_ROW, FIRST_ROW
from tabq_core.schema.states import encode_state_key
from tabq_core.tables.rows import put_rows
from tabq_core.tables.table import ROW_ARRAYS, Table
from tabq_core.version import check_versions

PAGE_ROWS = 2000
# Each miss brings a page along, which about doubles its cost and means that misses come to an end.
_ROWS_PER_MISS = 200
_ROW_CHANGE_COUNTERS = ("steps", "edits", "plans")  # no row changes unless one of these counters does


class RemoteUpdate(NamedTuple):
    """Rows fetched from the service after another writer's change."""

    position: int  # how many of the journal's transitions its rows hold
    reply: Reply
    is_complete: bool  # it has every row of the table


class CachedTable(Table):
    """A row that is not here has not been changed here, so the service's copy is right whenever it is fetched."""

    on_full: Callable[[], None]
    on_flush: Callable[[], None] = staticmethod(lambda: None)

    def __init__(self, transport: Transport, agent_id: str, path: str) -> None:
        self.transport, self.id, self._path = transport, agent_id, path
        self.lineage = self._incarnation = ""
        self.was_replaced = self.was_rebuilt = False  # either way, the cached rows are out of date
        first = self.fetch((), PAGE_ROWS, None)
        self.lineage, self._incarnation = first["lineage"], first["incarnation"]
        self._settings = first["agent"]["settings"]
        super().__init__(parse_spec(first["agent"]))
        self._apply_reply(first)
        self.version: str = first["version"]  # the one that the last acknowledged batch left, as far as is known
        self._unfetched: str | None = first["cursor"]

    @override
    def handle_full_journal(self) -> None:
        self.on_full()

    def flush_journal(self) -> None:
        """Seal the journal into batches. Outcomes are tallied by the service."""
        self.on_flush()

    def fetch(self, keys: Iterable[bytes], page_rows: int, cursor: str | None) -> Reply:
        """Return the service's reply with the rows of `keys`, and a page of `page_rows` rows from `cursor`.

        Raises:
            Conflict: The agent was deleted and created again.
        """
        body = {"states": list(map(orjson.Fragment, keys)), "limit": page_rows, "cursor": cursor or ""}
        reply: Reply = self.transport.request_json("POST", self._path + "/rows", body)
        check_versions(service=reply.get("service_version"))
        if self.lineage not in ("", reply["lineage"]):
            raise Conflict(f"agent {self.id!r} was deleted and created again; open it anew", "recreated")
        self.was_replaced |= self._incarnation not in ("", reply["incarnation"])
        if self.lineage and self.spec.rebuilds:
            self.was_rebuilt |= self.was_replaced or reply["counters"]["planned_at"] != self.counters["planned_at"]
        return reply

    def request_seed_lease(self, lease: dict[str, Any]) -> int:
        """Send a seed `lease` request, and return the index."""
        return int(self.transport.request_json("POST", self._path + "/seeds", lease)["index"])

    @override
    def add_missing(self, keys: Sequence[bytes]) -> None:
        size = min(limits.get_max_rows_per_request(self.spec.width), limits.MAX_BODY_BYTES // 2 // max(map(len, keys)))
        for first in range(0, len(keys), size):
            if self._unfetched:
                page = max(1, min(_ROWS_PER_MISS, 2000 // self.spec.width))
                reply = self.fetch(keys[first : first + size], page, self._unfetched)
                put_rows(self, {key: row for key, row in _index_rows(reply).items() if key not in self.index})
                self._unfetched = reply["cursor"]
        super().add_missing([key for key in keys if key not in self.index])

    def reload(self, fully: bool) -> None:
        """Reload the settings and, if `fully` is set or they may differ, all rows. Nothing may be unsent."""
        first = self.fetch((), 0, None)
        if self.was_rebuilt:
            first = self._reload_rebuilt_table()
        elif (
            fully
            or self.was_replaced
            or any(first["counters"][name] != self.counters[name] for name in _ROW_CHANGE_COUNTERS)
        ):
            replies = [first := self.fetch((), limits.MAX_ITEMS, None)]
            if self.was_replaced:  # rows may be gone
                self._reset_rows(slice(FIRST_ROW, None))
                self.end_streams("")
                self._incarnation, self.was_replaced = first["incarnation"], False
            while cursor := replies[-1]["cursor"]:
                replies[1:] = [self.fetch((), limits.MAX_ITEMS, cursor)]
                put_rows(self, _index_rows(replies[-1]))
            self._unfetched = None
        self._apply_reply(first)
        self.version = first["version"]

    def _reload_rebuilt_table(self) -> Reply:
        """Replace all rows, whose bins may differ, and return the reply for the first page."""
        generation = itemgetter("planned_at")
        first = page = self.fetch((), limits.MAX_ITEMS, None)
        rebuilt = Table(parse_spec(first["agent"]))
        put_rows(rebuilt, _index_rows(first))
        while page["cursor"]:
            page = self.fetch((), limits.MAX_ITEMS, page["cursor"])
            if page["incarnation"] != first["incarnation"] or generation(page["counters"]) != generation(
                first["counters"]
            ):
                return self._reload_rebuilt_table()
            put_rows(rebuilt, _index_rows(page))
        self._unfetched = None
        self.replace_rows(rebuilt, rebuilt.spec)
        self._incarnation, self.was_replaced, self.was_rebuilt = first["incarnation"], False, False
        return first | {"rows": []}

    def apply_update(self, update: RemoteUpdate) -> None:
        """Store the rows of `update`, and replay the journal's later transitions on them."""
        adopted = self._apply_reply(update.reply)
        later = np.arange(update.position, self.written) % len(self.journal.transitions)
        transitions, rows, table = self.journal.transitions[later], self.journal.rows[later], self.arrays
        others = np.setdiff1d(rows, adopted)
        if update.is_complete:  # then the service did not have them yet
            self._reset_rows(others)
        restore_rows = self.snapshot_rows(() if update.is_complete else others)  # they hold the later ones already
        # Numbered anew, since the table may have dropped streams, and so have fewer slots than the journal names.
        stream_indices, transitions["stream"] = factorize_integers(transitions["stream"])
        streams = np.arange(len(stream_indices), dtype=np.int32)
        entry_points.learn_batch(
            table._replace(traces=np.zeros((len(streams), *self.layout.trace_shape))),
            transitions,
            rows,
            self.journal.masks,
            streams,
            np.empty((0, 0)),
        )
        restore_rows()

    def _reset_rows(self, rows: Any) -> None:
        for name in ROW_ARRAYS:
            values = getattr(self.arrays, name)
            values[rows] = values[BLANK_ROW]

    def _apply_reply(self, reply: Reply) -> list[int]:
        if reply["agent"]["settings"] != self._settings:
            self.use(parse_spec(reply["agent"]))
            self._settings = reply["agent"]["settings"]
            self.stream("")  # if that turned traces on, a step that is under way will use the first
        self.set_counters(reply["counters"])
        return put_rows(self, _index_rows(reply))


def _index_rows(reply: Reply) -> dict[bytes, Reply]:
    return {encode_state_key(row["state"]): row for row in reply["rows"]}
