"""Values that change as an agent learns."""

from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BaseModel, Discriminator, Field, Tag

from tabq_core.schema.validation import STRICT


class Curve(BaseModel):
    """The fields common to all schedules."""

    model_config = STRICT

    start: float = Field(ge=0)
    """The value when `n` is 0."""
    end: float = Field(ge=0)
    """The value at which it comes to rest."""
    per: Literal["step", "episode", "visit"]
    """What `n` counts. A visit is of the state-action pair for step sizes, and of the state otherwise."""


class Linear(Curve):
    """From `start` to `end` over `over` units, then `end`."""

    kind: Literal["linear"]
    """Names this shape of schedule."""
    over: int = Field(ge=1, le=2**53)
    """The `n` at which it reaches `end`."""


class Exponential(Curve):
    """The value is max(end, start * factor**n)."""

    kind: Literal["exponential"]
    """Names this shape of schedule."""
    factor: float = Field(gt=0, le=1)
    """What each unit of `n` multiplies it by."""


class Power(Curve):
    """The value is max(end, start / (n+1)**exponent)."""

    kind: Literal["power"]
    """Names this shape of schedule."""
    exponent: float = Field(ge=0, le=10)
    """How fast it falls. At 1 it is start/1, start/2, start/3 and so on."""


def _get_kind(value: Any) -> str:
    if isinstance(value, Curve):
        value = vars(value)
    return f"<{value.get('kind')}>" if isinstance(value, dict) else "<number>"


Schedule = Annotated[
    Annotated[float, Field(ge=0), Tag("<number>")]
    | Annotated[Linear, Tag("<linear>")]
    | Annotated[Exponential, Tag("<exponential>")]
    | Annotated[Power, Tag("<power>")],
    Discriminator(
        _get_kind,
        custom_error_type="schedule",
        custom_error_message="must be a number, or an object whose `kind` is linear, exponential or power",
    ),
]


def check_fraction(schedule: Any) -> Any:
    """Returns `schedule`, which may be None, or raises `ValueError` if it ever exceeds 1."""
    if (largest := max(schedule.start, schedule.end) if isinstance(schedule, Curve) else schedule or 0) > 1:
        raise ValueError(f"must not be more than 1 (got {largest:g})")
    return schedule


FractionSchedule = Annotated[Schedule, AfterValidator(check_fraction)]
