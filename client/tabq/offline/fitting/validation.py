"""Validates a whole log before anything is sent, and spools the result to disk."""

from contextlib import closing
from dataclasses import dataclass
from functools import partial
from itertools import compress
from typing import Any

from tabq.offline.evaluation.confounding import find_confounded_dimension
from tabq.offline.evaluation.steps import StepSpool
from tabq.offline.fitting.consistency import check_similar_states, check_unmatched_states, infer_actions
from tabq.offline.logs.chunks import Columns, locate_cell, read_columns
from tabq.offline.logs.row_parser import RowParser
from tabq.offline.logs.sources import LogReadOptions, open_log
from tabq.offline.logs.transition_builder import TransitionBuilder
from tabq.utils.progress import show_progress
from tabq.utils.spool import Spool
from tabq_core import limits
from tabq_core.batches.batch import Batch
from tabq_core.batches.columns import check_columns
from tabq_core.errors import InvalidRequest
from tabq_core.schema.settings import Label, Settings
from tabq_core.schema.spec import Spec
from tabq_core.schema.transitions import FIELDS


@dataclass
class ValidatedLog:
    """A summary of a valid log. `unmatched_count` counts transitions whose next state is no row's state."""

    spec: Spec
    parser: RowParser
    builder: TransitionBuilder
    transition_count: int
    unmatched_count: int
    confounded_dimension: str | None


def validate_log(
    source: Any,
    options: LogReadOptions,
    settings: Settings,
    has_actions: bool,
    batches: Spool[Batch],
    steps: StepSpool,
    progress: bool | None,
) -> ValidatedLog:
    """Parses and validates every row.

    Args:
        source: A file path or a pandas DataFrame.
        options: The read options.
        settings: The agent's settings.
        has_actions: Whether `settings` holds the agent's actions; otherwise the log determines them.
        batches: Receives the transitions to send.
        steps: Receives the steps for the report.
        progress: Whether to show a progress bar. None shows one on a terminal.

    Returns:
        A summary of the log.

    Raises:
        InvalidRequest: The log is malformed, ambiguous or empty.
    """
    with (
        show_progress("Checking", 1, progress) as report_progress,
        open_log(source, options) as (log, get_progress),
        closing(Spool[Columns]()) as chunks,
    ):
        parser, transition_count = RowParser(log, options, settings, has_actions), 0
        builder = TransitionBuilder(parser, options.layout, options.episode_end)
        actions = _ActionCollector(parser)
        for columns in read_columns(parser, builder):
            chunks.append(columns)
            if not has_actions:
                actions.add_chunk(columns)
            transition_count += len(columns["line"])
            if report_progress:
                report_progress(get_progress())
        if not transition_count:
            raise InvalidRequest(f"no transition in its {parser.row_count} row(s); each needs a next state or an end")
        if not has_actions:
            settings = settings.model_copy(update={"actions": actions.infer_actions()})
        spec = Spec(settings)
        for columns in chunks:
            transition_columns = {name: columns.get(name) for name in FIELDS} | {"truncated": columns["ends"]}
            batches.append(batch := check_columns(spec, transition_columns, partial(locate_cell, parser, columns)))
            steps.add_batch(batch, columns["run"], columns["elapsed"])
        is_source, arrival_counts = steps.count_arrivals()
        if not any(parser.state_is_text):
            check_unmatched_states(compress(steps.states, ~is_source), compress(steps.states, is_source))
            check_similar_states(steps.states)
        confounded = find_confounded_dimension(
            spec.batch_spec, (chunk["state"] for chunk in chunks), steps, transition_count
        )
        return ValidatedLog(spec, parser, builder, transition_count, int(arrival_counts[~is_source].sum()), confounded)


class _ActionCollector:
    """Collects a log's action labels, and the length of its masks."""

    def __init__(self, parser: RowParser) -> None:
        self._parser, self._mask_width = parser, 0
        self._first_locations: dict[Label, str] = {}

    def add_chunk(self, columns: Columns) -> None:
        locations, labels = self._first_locations, columns["action"]
        for label in dict.fromkeys(labels):
            if label not in locations and len(locations) <= limits.MAX_ACTIONS:
                locations[label] = locate_cell(self._parser, columns, "action", labels.index(label))
        masks = filter(None, columns.get("mask", []) + columns.get("next_mask", []))
        self._mask_width = self._mask_width or len(next(masks, ()))

    def infer_actions(self) -> int | list[Label]:
        if len(self._first_locations) > limits.MAX_ACTIONS:
            location = next(reversed(self._first_locations.values()))
            raise InvalidRequest(f"{location}: over the limit of {limits.MAX_ACTIONS:,} actions; group them into fewer")
        return infer_actions(self._first_locations, self._mask_width)
