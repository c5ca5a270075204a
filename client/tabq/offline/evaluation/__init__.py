"""Off-policy evaluation of a fitted policy against the logged one."""

from dataclasses import dataclass
from typing import Any


@dataclass(slots=True)
class Report:
    """A comparison of mean discounted returns from the log's initial states.

    Attributes:
        logged_value: The logged policy's value.
        value: The value of the policy that is greedy in logged states, and follows the log elsewhere.
        gain: `value` minus `logged_value`.
        low: The lower bound of the gain's 95% confidence interval.
        high: Its upper bound.
        verdict: `better`, `worse` or `unclear`.
        thin: Frequently reached states with few samples, the most uncertain first.
        cause: Why the gain has no finite bounds, or None.
    """

    logged_value: float
    value: float
    gain: float
    low: float
    high: float
    verdict: str
    thin: list[Any]
    cause: str | None = None
