"""What every interface shows of an agent: its settings, its counts, and the advice that follows from them."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from itertools import islice
from typing import Any

import orjson

from tabq_core import limits
from tabq_core.errors import truncate_repr
from tabq_core.schema.bins import EqualBins, Width
from tabq_core.schema.settings import Settings
from tabq_core.schema.spec import Spec

KeySource = Callable[[], Iterable[bytes]]

MAX_SAMPLED_KEYS = 10_000
_MIN_STEPS, _ENDLESS_STEPS = 200, 5000
_MAX_NOVELTY, _MAX_CLIPPING = 0.9, 0.2  # fractions of about the last 500 steps
_MAX_TRACE_GROWTH = 0.2  # the same
_NARROW_TILE_STEPS, _MAX_NEW_TILE_FRACTION = 2000, 0.5  # the fraction of all visits to a tile that were the first
_DIVERGENCE_FACTOR = 10
_MAX_NAMED_FIELDS = _MAX_QUANTITIES = 8


def describe_agent(
    agent_id: str, settings: Settings, counters: Mapping[str, Any], get_keys: KeySource = tuple
) -> dict[str, Any]:
    """Returns the API's description of an agent. `get_keys` returns some row keys, if the advice needs them."""
    return {
        "id": agent_id,
        "settings": settings.model_dump(),
        **{name: counters[name] for name in ("steps", "episodes", "states", "total_reward", "pairs_tried")},
        "reward_rate": counters["reward_rate"] if settings.objective == "average_reward" else None,
        **_describe_experience(settings, counters),
        **{name: counters[name] for name in ("pending_decisions", "expired_decisions")},
        "advice": [{"code": code, "detail": detail} for code, detail in generate_advice(settings, counters, get_keys)],
    }


def _describe_experience(settings: Settings, counters: Mapping[str, Any]) -> dict[str, Any]:
    has_planned = settings.algorithm == "dyna_q" and counters["plans"]
    return {
        "experience": min(settings.experience_capacity, counters["steps"] - counters["experience_start"]),
        "fitted_bins": settings.model_dump(include={"fitted_bins"})["fitted_bins"] if settings.fitted_bins else None,
        "planned_at": counters["planned_at"] if has_planned else None,
        "model_error": counters["model_error"] if has_planned else None,
    }


def _generate_model_advice(settings: Settings, counters: Mapping[str, Any]) -> Iterator[tuple[str, str]]:
    if changed_at := counters["dynamics_changed_at"]:
        yield (
            "dynamics_changed",
            f"the transitions or rewards changed at about step {changed_at:,}, so plans use only the later ones. "
            "If the task did not change, the state lacks something that it depends on",
        )
    if (count := sum(hasattr(bin, "width") for _, bin in _name_bins(settings.fitted_bins, ""))) > _MAX_QUANTITIES:
        yield (
            "many_dimensions",
            f"the state has {count} continuous fields, and tiles are too coarse for more than about "
            f"{_MAX_QUANTITIES}. Send only the fields that a decision depends on",
        )


def generate_advice(
    settings: Settings, counters: Mapping[str, Any], get_keys: KeySource = tuple
) -> Iterator[tuple[str, str]]:
    """Yields a code and a message for each likely mistake that `counters` reveal."""
    yield from _generate_model_advice(settings, counters)
    steps = counters["steps"]
    if steps >= _MIN_STEPS and counters["novelty"] > _MAX_NOVELTY:
        yield (
            "states_never_repeat",
            f"{counters['novelty']:.0%} of recent steps were in a state never seen before, so little is learned. "
            "Leave clocks and ids out of the state, and give continuous values `bins`, or wider ones",
        )
    if steps >= _MIN_STEPS and counters["clipping"] > _MAX_CLIPPING:
        yield (
            "clipped",
            f"{counters['clipping']:.0%} of recent states lay outside the limits of their bins "
            f"({_describe_clipped_bins(settings, counters['clipped_dimension'])}), and were lumped into "
            'the outermost. Create the agent with wider limits, or with bins of a {"width": ...}, which need none',
        )
    new_tile_share = counters["states"] / max(1, steps * settings.tilings)
    if (
        settings.tilings > 1
        and not settings.experience_capacity
        and steps >= _NARROW_TILE_STEPS
        and new_tile_share > _MAX_NEW_TILE_FRACTION
        and not counters["edits"]
        and counters["novelty"] <= _MAX_NOVELTY
    ):
        yield (
            "narrow_tiles",
            f"{steps:,} steps made {counters['states']:,} tiles, so few are visited twice. "
            f"Create the agent with wider bins than these: {_describe_ranges(settings, get_keys())}",
        )
    value_bound = counters["value_bound"] + max(
        map(abs, settings.initial_q if isinstance(settings.initial_q, list) else [settings.initial_q])
    )
    if counters["monitored_steps"] == steps and counters["value_peak"] > _DIVERGENCE_FACTOR * value_bound > 0:
        yield (
            "diverging",
            f"values reach {counters['value_peak']:.3g}, but the rewards account for at most {value_bound:.3g}. "
            "Start again with a lower `alpha` or `trace`, or with the algorithm sarsa if the agent has tilings",
        )
    if counters["open_traces"] > limits.MAX_OPEN_STREAMS and counters["trace_growth"] > _MAX_TRACE_GROWTH:
        yield (
            "too_many_streams",
            f"over {limits.MAX_OPEN_STREAMS:,} streams have an open trace, so the least recently used traces may be "
            "evicted. Interleave fewer streams, or end each with `terminated` or `truncated`",
        )
    # A lower gamma with steps of one length is a choice, as in a repeated game.
    horizon_is_arbitrary = settings.gamma >= 0.99 or counters["total_duration"] != steps
    if (
        steps >= _ENDLESS_STEPS
        and not counters["episodes"]
        and settings.objective == "discounted"
        and horizon_is_arbitrary
        and settings.labels.get("discount") != "task"
    ):
        yield (
            "never_ends",
            f"no episode has ended in {steps:,} steps. If the task never ends, create the agent with `objective` "
            '"average_reward", since a discount favours quick rewards. If it does, send `terminated`. '
            'If the discount is part of the task, set the label `discount` to "task"',
        )


def _describe_bins(settings: Settings, attribute: str = "model_dump") -> str:
    """Names the first few fields whose bins have `attribute`, each with its bin."""
    named = [(name, bin) for name, bin in _name_bins(settings.bins, "state") if hasattr(bin, attribute)]
    return "; ".join(f"{name}: {truncate_repr(bin.model_dump())}" for name, bin in named[:_MAX_NAMED_FIELDS])


def _describe_clipped_bins(settings: Settings, dimension_number: int) -> str:
    binning = Spec(settings).binning
    if binning and 0 < dimension_number <= len(binning.dimensions):
        dimension = binning.dimensions[dimension_number - 1]
        return f"most recently state{dimension.path}, whose limits are {dimension.low:g} and {dimension.high:g}"
    return _describe_bins(settings, "low")  # an earlier release did not store the dimension


def _describe_ranges(settings: Settings, keys: Iterable[bytes]) -> str:
    """Names the fields that span the most bins among the tiles `keys`, each with its range."""
    binning, spans = Spec(settings).binning, []
    assert binning
    tiles = [
        binning.extract_values(orjson.loads(key)[1])
        for key in filter(binning.is_row_key, islice(keys, MAX_SAMPLED_KEYS))
    ]
    for dimension in binning.dimensions if tiles else ():
        indices, bins = [tile[dimension.path] for tile in tiles], dimension.bin
        if isinstance(bins, Width | EqualBins):
            origin, width = (
                (0, bins.width) if isinstance(bins, Width) else (bins.low, (bins.high - bins.low) / bins.count)
            )
            low, high, count = origin + min(indices) * width, origin + max(indices) * width, max(indices) - min(indices)
            text = f"state{dimension.path} ranges from about {low:.3g} to {high:.3g}, over {count:,} bins"
            spans.append((count, text))
    return "; ".join(text for _, text in sorted(spans, reverse=True)[:_MAX_NAMED_FIELDS]) or _describe_bins(settings)


def _name_bins(bins: Any, path: str) -> Iterator[tuple[str, Any]]:
    if isinstance(bins, dict | list):
        for key, part in bins.items() if isinstance(bins, dict) else enumerate(bins):
            yield from _name_bins(part, f"{path}[{key!r}]")
    else:
        yield path, bins
