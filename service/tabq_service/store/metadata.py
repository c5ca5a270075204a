"""An agent's metadata: its identity, settings and counters, and optionally its learning curve."""

from dataclasses import dataclass
from random import Random
from typing import Any

import numpy as np

from tabq_core.errors import NotFound
from tabq_core.formats import format_1
from tabq_core.kernel.history import FIELDS
from tabq_core.kernel.state import Floats
from tabq_core.schema.spec import Spec
from tabq_core.tables.history import count_points
from tabq_core.tables.table import COUNTER_NAMES, get_history_shift
from tabq_service.store import layout
from tabq_service.store.commands import Command, Script, Task

READ = Script("read")
NO_CURVE, LAST_POINT, WHOLE_CURVE = b"", -layout.POINT_BYTES, 0  # where the script reads the curve from
_ZEROS = dict.fromkeys(COUNTER_NAMES, 0)
_random_bits = Random().getrandbits  # each worker imports this after its fork, and so has a seed of its own


def create_token() -> bytes:
    """Return a random token. Versions are not counters, which could repeat after a failover with other rows."""
    return b"%016x" % _random_bits(64)


@dataclass(slots=True)
class AgentMetadata:
    """An agent without its sections."""

    id: str
    incarnation: bytes  # new whenever the agent is created or replaced
    lineage: bytes  # stays when it is replaced by one with the same fixed settings
    version: bytes  # new with every commit
    spec: Spec
    counters: dict[str, Any]
    points: Floats  # the last of the curve's points: as many as were read
    is_format_1: bool = False


def parse_metadata(agent_id: str, reply: Any, with_curve: bool) -> Task[AgentMetadata]:
    """Parse the first eight fields of a script's `reply`. Raises `NotFound`, or `Conflict` for a newer format."""
    if reply is None:
        raise NotFound(f"there is no agent {agent_id!r}; create it with PUT /v1/agents/{agent_id}")
    format, incarnation, lineage, version, settings, packed, states, curve = reply[:8]
    if format not in (layout.FORMAT, b"1"):
        raise layout.create_newer_format_error(agent_id, f"format {format.decode()}")
    spec, is_format_1 = layout.unpack_settings(agent_id, settings), format != layout.FORMAT
    counters = (
        _ZEROS | format_1.migrate_counters(format_1.unpack_totals(packed))
        if is_format_1
        else layout.unpack_counters(agent_id, packed)
    )
    points = (
        (yield from _read_format_1_points(agent_id, packed))
        if is_format_1 and with_curve
        else layout.unpack_points(curve or b"")
    )
    counters["states"] = states
    return AgentMetadata(agent_id, incarnation, lineage or incarnation, version, spec, counters, points, is_format_1)


def read_metadata(agent_id: str, with_curve: bool = False) -> Task[AgentMetadata]:
    """Read an agent's metadata, and with `with_curve` its whole curve. Raises as `parse_metadata` does."""
    keys = layout.get_keys(agent_id)
    reply = yield READ((*keys.common, keys.rows), 0, WHOLE_CURVE if with_curve else NO_CURVE, 0, 0, 0)
    return (yield from parse_metadata(agent_id, reply, with_curve))


def _read_format_1_points(agent_id: str, packed_counters: bytes) -> Task[Floats]:
    """Format 1's history is left as it is, so this second read cannot miss it."""
    key, totals = layout.get_keys(agent_id).format_1_history, format_1.unpack_totals(packed_counters)
    history = list(map(format_1.unpack_totals, (yield Command(key, (b"HVALS", key)))))
    points = format_1.migrate_history(
        history, totals, count_points(totals["steps"]), get_history_shift(totals["steps"])
    )
    return np.array([list(point.values()) for point in points], float).reshape(-1, len(FIELDS))
