"""Learns one transition together with its counterfactuals."""

import time

import numpy as np

from tabq_core.batches.batch import NO_MASK, create_default_transitions
from tabq_core.batches.counterfactuals import insert_counterfactuals
from tabq_core.errors import create_overflow_error
from tabq_core.kernel import entry_points
from tabq_core.kernel.state import WRITTEN
from tabq_core.schema.transitions import ValidatedTransition
from tabq_core.tables.table import StateRowIndices, Table

_NO_ARITHMETIC = np.empty((0, 0))


def observe_counterfactuals(table: Table, transition: ValidatedTransition[StateRowIndices], stream: str) -> None:
    """Does what `table.observe` does on the trace `stream`, for a `transition` that has counterfactuals.

    Raises:
        InvalidRequest: A value would overflow. No value changed.
    """
    table.ensure_journal_space()
    stream_index, journal, width = table.stream(stream), table.journal, table.spec.width
    state, action, reward, next_state, ends, mask, next_mask, duration, weight, next_action = transition[:10]
    real = create_default_transitions(1)
    real[["reward", "duration", "weight", "action", "next_action"]] = reward, duration, weight, action, next_action
    real[["terminated", "ends", "clipped", "frozen"]] = next_state is None, ends, state[-1], table.spec.frozen
    real[["mask", "next_mask"]] = 0 if mask else NO_MASK, 1 if next_mask else NO_MASK
    masks = np.frombuffer(bytearray((mask or bytes(width)) + (next_mask or bytes(width))), np.uint8).reshape(2, width)
    real_rows = np.array([[state[:-1], (next_state or state)[:-1]]], np.int32)
    records, rows = insert_counterfactuals(real, real_rows, {0: transition.counterfactuals}, lambda rows: rows[:-1])
    if len(journal.transitions) > 1:  # otherwise nothing reads it
        slots = (table.written + np.arange(len(records))) % len(journal.transitions)
        journal.transitions[slots], journal.rows[slots] = records, rows
        journal.transitions["stream"][slots] = stream_index
        for offset, field in enumerate(("mask", "next_mask")):
            present = slots[records[field] != NO_MASK]
            journal.transitions[field][present], journal.masks[2 * present + offset] = (
                2 * present + offset,
                masks[offset],
            )
    if not table.spec.frozen:
        table.counters["time"] = time.time()
    streams = np.array([stream_index], np.int32)
    learned = entry_points.learn_batch(table.arrays, records, rows, masks, streams, _NO_ARITHMETIC)
    if learned < len(records):
        raise create_overflow_error(records["reward"].item(learned))
    journal.marks[WRITTEN] += learned
