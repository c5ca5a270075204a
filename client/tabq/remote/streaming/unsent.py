"""The value of `actor.unsent`."""

from typing import Any

from tabq.utils.pickling import PublicName
from tabq_core.batches.batch import Batch, create_default_transitions
from tabq_core.schema.settings import Settings
from tabq_core.schema.spec import Spec


class Unsent(list[dict[str, Any]]):
    """An actor's transitions that the service has not acknowledged. `agent.learn` stores each exactly once.

    Some may be stored already, so this keeps the numbered batches by which the service can tell.
    """

    def __init__(self, spec: Spec, sender: str, batches: dict[int, Batch]) -> None:
        super().__init__(record for batch in batches.values() for record in batch.records(spec))
        self.spec, self.sender, self.batches = spec, sender, batches

    def __reduce__(self) -> tuple[Any, ...]:
        batches = {number: vars(batch) for number, batch in self.batches.items()}
        state = self.spec.settings.model_dump_json(), self.sender, batches, list(self)
        return PublicName("Agent._restore_unsent"), state

    @classmethod
    def restore(cls, settings: str, sender: str, batches: dict[int, dict[str, Any]], records: list[Any]) -> Unsent:
        """Return the list whose `__reduce__` gave these arguments."""
        unsent = cls(Spec(Settings.model_validate_json(settings)), sender, {})
        unsent.batches = {number: restore_batch(**fields) for number, fields in batches.items()}
        unsent.extend(records)
        return unsent


def restore_batch(transitions: Any, **fields: Any) -> Batch:
    """Return the batch with these pickled attributes. A transition field added since gets its default."""
    current = create_default_transitions(len(transitions))
    for name in transitions.dtype.names:
        current[name] = transitions[name]
    return Batch(transitions=current, **fields)
