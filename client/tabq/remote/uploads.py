"""`Agent.learn`: validates transitions locally, and sends them packed, in as many requests as they need."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any, Protocol

import orjson

from tabq.data.arrays import build_batch
from tabq.data.results import LearnResult
from tabq.remote.streaming.sender import get_sender
from tabq.remote.streaming.unsent import Unsent
from tabq.remote.transport import Transport
from tabq_core.batches.batch import Batch, FieldLocator, locate_error, locate_in_list
from tabq_core.batches.packing import pack_batch
from tabq_core.errors import Error, Unavailable, create_overflow_error
from tabq_core.schema.spec import Spec


class _RemoteAgent(Protocol):
    id: str
    _path: str
    _transport: Transport

    def info(self) -> object: ...

    def _validate_with_spec[T](self, check: Callable[[Spec], T]) -> T: ...


def upload_transitions(agent: _RemoteAgent, transitions: Any, **options: bool) -> LearnResult:
    """Send `transitions` to `agent`, and return the replies. `options` are fields of each request."""
    with get_sender(agent._transport).order_write([agent.id]):
        if isinstance(transitions, Unsent) and 0 < len(transitions) == sum(
            map(Batch.count_steps, transitions.batches.values())
        ):
            numbered = [
                (batch, options | {"sender": {"name": transitions.sender, "number": number}})
                for number, batch in transitions.batches.items()
            ]
            return _send(agent, transitions.spec, numbered, locate_in_list, len(transitions))
        transitions = list(transitions) if isinstance(transitions, Iterator) else transitions
        try:
            return _check_and_send(agent, transitions, options)
        except Error as error:
            if error.code != "other_settings" or isinstance(transitions, Batch):
                raise
        agent.info()  # reloads the settings
        return _check_and_send(agent, transitions, options)


def _check_and_send(agent: _RemoteAgent, transitions: Any, options: dict[str, Any]) -> LearnResult:
    spec, (batch, locator) = agent._validate_with_spec(lambda spec: (spec, build_batch(spec, transitions)))
    return _send(agent, spec, ((chunk, options) for chunk in batch.pieces(spec)), locator, batch.count_steps())


def _send(
    agent: _RemoteAgent, spec: Spec, pieces: Iterable[tuple[Batch, dict[str, Any]]], locator: FieldLocator, total: int
) -> LearnResult:
    replies, stored = [], 0
    for chunk, options in pieces:
        body = orjson.dumps({"packed": pack_batch(spec, chunk), **options})
        try:
            replies.append(agent._transport.request_bytes("POST", agent._path + "/transitions", body))
        except Error as error:
            raise _add_progress(error, locator, stored, chunk, total) from None
        stored += chunk.count_steps()
    return LearnResult(replies)


def _add_progress(error: Error, locator: FieldLocator, stored: int, chunk: Batch, total: int) -> Error:
    if error.code == "overflow" and error.index is not None:
        reward = chunk.transitions["reward"][~chunk.transitions["is_counterfactual"]].item(error.index)
        error = locate_error(create_overflow_error(reward), locator, stored + error.index)
    detail = error.detail
    if stored:
        detail += f". The first {stored:,} of the {total:,} transitions were stored; do not send those again"
    elif error.code == "too_large":
        detail += f". 0 of the {total:,} transitions were stored"
    if isinstance(error, Unavailable) and stored:
        detail += f". The next {chunk.count_steps():,} may or may not have been"
    return error.replace(detail=detail, code="recreated" if stored and error.code == "other_settings" else error.code)
