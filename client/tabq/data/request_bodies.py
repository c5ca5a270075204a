"""Splitting what is too large for one request."""

from collections.abc import Sequence
from typing import Any

from tabq.data.codec import encode_json
from tabq_core import limits


def split_request_bodies(items: Sequence[Any], max_count: int, field: str) -> list[tuple[int, bytes]]:
    """Return (item count, body) pairs, each within the size limit and with up to `max_count` items in `field`."""
    bodies = []
    for start in range(0, len(items) or 1, max_count):
        chunk = items[start : start + max_count]
        body = encode_json({field: chunk})
        if len(body) <= limits.MAX_BODY_BYTES or len(chunk) == 1:
            bodies.append((len(chunk), body))
        else:
            bodies += split_request_bodies(chunk, max(1, len(chunk) * limits.MAX_BODY_BYTES // len(body) // 2), field)
    return bodies
