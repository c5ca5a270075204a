"""Each worker's cache of agents. It only saves reads: a commit always checks the version."""

from dataclasses import dataclass

from cachetools import LRUCache

from tabq_core.schema.spec import Spec
from tabq_service.store.commits import WorkingCopy

_MAX_BYTES = 64 * 2**20
_MAX_ENTRY_BYTES = 48 * 2**20  # so that a large table leaves room for hundreds of small ones


@dataclass(slots=True)
class CacheEntry:
    """An agent's settings and, if this worker is its only writer, its working copy."""

    spec: Spec  # keys cannot be computed without the settings
    version: bytes = b""  # of this worker's last commit
    copy: WorkingCopy | None = None
    reserved_bytes: int = 0  # bytes that the cache has reserved for the copy

    def take_copy(self) -> WorkingCopy | None:
        """Remove and return the working copy. The caller puts it back only after committing its changes."""
        copy, self.copy = self.copy, None
        return copy


class Cache(LRUCache[str, CacheEntry]):
    """Cache entries by agent id, bounded by their estimated size in bytes."""

    def __init__(self) -> None:
        super().__init__(_MAX_BYTES, lambda entry: 3000 + 150 * entry.spec.width + entry.reserved_bytes)

    def get_spec(self, agent_id: str) -> Spec | None:
        """Return the cached settings of an agent, or None."""
        return cache_entry.spec if (cache_entry := self.get(agent_id)) else None

    def put_copy(self, cache_entry: CacheEntry | None, copy: WorkingCopy, is_reusable: bool) -> None:
        """Cache a working copy that has just been committed.

        Args:
            cache_entry: The agent's previous entry, if any.
            copy: The working copy.
            is_reusable: Whether its rows can serve the next request. If not, only its settings and version are kept.
        """
        copy.drop_request_state()
        size, spec, version = copy.estimate_bytes(), copy.table.spec, copy.metadata.version
        if not is_reusable or size > _MAX_ENTRY_BYTES:
            self[copy.metadata.id] = CacheEntry(spec, version)
        elif cache_entry and cache_entry.spec is spec and size <= cache_entry.reserved_bytes:
            cache_entry.version, cache_entry.copy = version, copy
        else:
            self[copy.metadata.id] = CacheEntry(spec, version, copy, size + size // 8)
