"""The base classes of jobs: requests that run against a working copy of an agent."""

from typing import Any

from tabq_core.errors import Error
from tabq_core.schema import summary
from tabq_core.schema.spec import Spec
from tabq_core.tables.learning import Reply
from tabq_service.store.commits import ReadSet, WorkingCopy, WriteSet
from tabq_service.store.metadata import AgentMetadata, create_token

_EMPTY_READ_SET = ReadSet()


class Job:
    """A job may be prepared and run several times, until one run is committed."""

    receipt_key = b""  # a job that only reads has none
    transitions = 0  # that it holds
    items = 1  # toward the limit on one request's calls and listed transitions
    tracks_decisions = False  # its read set grows with the decisions loaded, and overdue ones expire before it runs

    read_set = _EMPTY_READ_SET
    prepared_spec: Spec | None = None
    validation_error: Error | None = None  # under those settings
    result: Reply | Error | None = None
    done = False

    def prepare(self, spec: Spec) -> ReadSet:
        """Validate the request against `spec`, and return what must be loaded. Raise an `Error` if it is invalid."""
        return _EMPTY_READ_SET

    def run(self, copy: WorkingCopy, changes: WriteSet) -> Reply:
        """Run against `copy`, record modifications in `changes`, and return the reply."""
        raise NotImplementedError

    def get_read_set(self, spec: Spec) -> ReadSet:
        """Return the result of `prepare(spec)`, cached. An error is stored in `validation_error`."""
        if self.prepared_spec is not spec:
            self.prepared_spec, self.read_set, self.validation_error = spec, _EMPTY_READ_SET, None
            try:
                self.read_set = self.prepare(spec)
            except Error as error:
                self.validation_error = error
        return self.read_set


class Write(Job):
    """A job that commits. Without the caller's idempotency key it generates one, so a retry never applies twice."""

    def __init__(self, idempotency_key: bytes = b"", digest: bytes = b"") -> None:
        self.receipt_key, self.digest = idempotency_key or create_token(), digest  # of the caller's key and request
        self.has_own_key = not idempotency_key
        self.version = b""  # of the agent, once this is applied

    def changed_nothing(self, reply: Reply) -> bool:
        """Return whether the run that produced `reply` needs no commit."""
        return False

    def pack_receipt(self, copy: WorkingCopy, reply: Reply) -> bytes:
        """Return the bytes from which `replay` can rebuild `reply`."""
        return b""

    def replay(self, copy: WorkingCopy, receipt: bytes) -> Reply:
        """Return the reply to a repeated request, given the `receipt` of its first run."""
        return {}


def describe_agent(
    metadata: AgentMetadata, counters: dict[str, Any] | None = None, get_keys: summary.KeySource = tuple
) -> Reply:
    """Return the API's description of an agent, with `counters` instead of the stored ones if given."""
    described = summary.describe_agent(metadata.id, metadata.spec.settings, counters or metadata.counters, get_keys)
    return described | {"incarnation": metadata.incarnation.decode()}
