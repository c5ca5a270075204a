"""Request bodies. These types both validate requests and make the OpenAPI document."""

from typing import Annotated, Any, NotRequired, TypedDict

from pydantic import Field, GetJsonSchemaHandler, SkipValidation, WithJsonSchema, with_config

from tabq_core import limits
from tabq_core.schema.decisions import Index
from tabq_core.schema.settings import Settings
from tabq_core.schema.transitions import EXTRA_FIELDS, Action, MaskJson, State, Transition
from tabq_core.schema.validation import STRICT
from tabq_core.tables.learning import ChoiceOptions

_ITEMS = Field(max_length=limits.MAX_ITEMS, fail_fast=True)


class SomeSettings(Settings):
    """Fields that are left out stay as they are."""

    @classmethod
    def __get_pydantic_json_schema__(cls, schema: Any, handler: GetJsonSchemaHandler) -> dict[str, Any]:
        document = handler.resolve_ref_schema(handler(schema))
        del document["required"]
        for field in document["properties"].values():
            field.pop("default", None)
        return document


@with_config(STRICT)
class ActBody(ChoiceOptions):
    """The state in which to choose an action."""

    state: State
    """A number, text, array or object. An agent with bins takes the raw observation."""
    mask: NotRequired[MaskJson]
    """Which actions are feasible. By default, the last mask reported for the state."""
    probabilities: NotRequired[bool | None]
    """Also return the probability with which the policy takes each action."""


@with_config(STRICT)
class StepBody(Transition, ChoiceOptions):
    """A transition, and how to choose the next action."""

    pass


_Name = Annotated[Any, WithJsonSchema({"type": ["string", "integer", "null"]})]
_OptionalNumber = Annotated[Any, WithJsonSchema({"type": ["number", "null"]})]
_RewardFields = TypedDict("_RewardFields", EXTRA_FIELDS)  # type: ignore[misc]


@with_config(STRICT)
class _StreamFields(TypedDict):
    stream: NotRequired[_Name]
    """A short name for the trajectory. Within a stream, each decision's state is the last decision's next state."""
    time: NotRequired[_OptionalNumber]
    """The caller's clock. The difference from the last decision's is that decision's `duration`; by default, 1."""
    previous_reward: NotRequired[_OptionalNumber]
    """The reward of the stream's last decision. At the start of an episode it must be absent or 0."""


@with_config(STRICT)
class DecideBody(ActBody, _StreamFields, _RewardFields):
    """The state in which to decide."""

    decision_id: NotRequired[_Name]
    """An id of up to 128 characters that no other decision of this agent has. By default, the service makes one."""
    action: NotRequired[Action]
    """Records an action that the caller chose."""


@with_config(STRICT)
class RewardBody(_RewardFields):
    """A decision's reward."""

    decision_id: Annotated[Any, WithJsonSchema({"type": ["string", "integer"]})]
    """From the reply to `decide`."""
    reward: Annotated[Any, WithJsonSchema({"type": "number"})]
    """All that the decision earned."""


@with_config(STRICT)
class EndEpisodeBody(_StreamFields, _RewardFields):
    """How a stream's episode ended."""

    state: NotRequired[State]
    """The state in which a time limit truncated the episode. Without it, the episode terminated."""


@with_config(STRICT)
class AdoptDecisionsBody(TypedDict):
    """The decisions that an actor still holds when it closes."""

    # A record is validated against the agent's settings, as an export's is.
    decisions: Annotated[list[dict[str, Any]], Field(max_length=limits.MAX_ADOPTED_DECISIONS)]
    """Up to 1,000, oldest first, each as the `value` of an export's `record` line. A stored id is skipped."""
    expired_decisions: NotRequired[Annotated[Index, Field(le=2**32)]]
    """How many of the actor's decisions expired."""


@with_config(STRICT)
class Sender(TypedDict):
    """Identifies a batch among those of one writer."""

    name: Annotated[str, Field(pattern=r"^[!-~]{1,64}$")]
    """Unique to one writer, which sends one batch at a time."""
    number: Annotated[int, Field(ge=0, lt=2**63)]
    """Rises with each of its batches."""


@with_config(STRICT)
class BatchBody(TypedDict):
    """The transitions, as a list or as columns."""

    transitions: NotRequired[Annotated[list[Transition], _ITEMS] | None]
    """Up to 10,000, in order."""
    columns: NotRequired[dict[str, Any] | None]
    """For any field of a transition, a list of its values. All have one length, up to 200,000."""
    packed: NotRequired[dict[str, Any] | None]
    """The Python client's own form of columns, which may change between releases."""
    probabilities: NotRequired[bool | None]
    """Give each row of the reply the probability with which the policy takes each action."""
    policy_for: NotRequired[Annotated[list[State], _ITEMS] | None]
    """Raw observations whose action probabilities the reply gives as `policy`. It works with bins and tilings."""
    sender: NotRequired[Sender | None]
    """A batch whose number is not above its sender's last is not learned again. This holds for a week."""
    explain: NotRequired[bool | None]
    """Also return each update's arithmetic."""
    omit_rows: NotRequired[bool | None]
    """Return an empty `rows`."""
    incarnation: NotRequired[str | None]
    """Refuse the batch if the agent has been deleted and created again since `rows` gave this."""


@with_config(STRICT)
class CallBody(TypedDict):
    """`agent`, and exactly one of the others."""

    agent: str
    """The agent's id."""
    act: NotRequired[ActBody]
    """The body of an `act`."""
    step: NotRequired[StepBody]
    """The body of a `step`."""
    transitions: NotRequired[BatchBody]
    """The body of a batch."""
    decide: NotRequired[DecideBody]
    """The body of a `decide`."""
    reward: NotRequired[RewardBody]
    """The body of a `reward`."""
    end_episode: NotRequired[EndEpisodeBody]
    """The body of an `end_episode`."""


@with_config(STRICT)
class CallsBody(TypedDict):
    """Calls to any agents."""

    # Each call is validated by itself, so that a bad one fails alone.
    calls: Annotated[list[SkipValidation[CallBody]], _ITEMS]
    """Up to 10,000, for any agents."""


@with_config(STRICT)
class ReadRowsBody(TypedDict):
    """Selects rows by state, by page or both."""

    states: NotRequired[Annotated[list[State], _ITEMS]]
    """Whose rows to return, where they are stored. For an agent with bins, the bin indices."""
    limit: NotRequired[Annotated[int, Field(ge=0, le=limits.MAX_ITEMS)]]
    """Also return a page of the table with up to this many rows."""
    cursor: NotRequired[str | None]
    """From the page before. Leave it out for the first."""
    probabilities: NotRequired[bool | None]
    """Give each row the probability with which the policy takes each action."""


@with_config(STRICT)
class SeedLeaseBody(TypedDict):
    """Leases or releases an index for a seed."""

    seed: Annotated[str, Field(max_length=1024)]
    """Everything that the actor's random stream is derived from."""
    holder: Annotated[str, Field(pattern=r"^[!-~]{1,64}$")]
    """Unique to one actor."""
    release: NotRequired[bool | None]
    """Free the holder's index. Otherwise it expires within a day."""


@with_config(STRICT)
class PlanBody(TypedDict):
    """An empty object."""

    pass


@with_config(STRICT)
class ForkBody(TypedDict):
    """The id and settings of a copy."""

    id: str
    """The id of the copy."""
    settings: NotRequired[SkipValidation[SomeSettings]]
    """Settings to change in the copy."""
    replace: NotRequired[bool | None]
    """Atomically replace an agent with that id."""
