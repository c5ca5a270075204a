"""The arrays and record types that represent an agent in the kernel."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tabq_core.schema.settings import Settings

Floats = NDArray[np.float64]
Flags = NDArray[np.uint8]
RowIndices = NDArray[np.int32]  # a state's row in each tiling
Record = Any  # one element of a structured array; the kernel reads its fields as attributes

# The columns of a row. Those that an algorithm declares begin at FIRST_EXTRA_COLUMN.
Q, VISITS, FIRST_EXTRA_COLUMN = range(3)
# The first rows belong to no state. BLANK_ROW holds the initial values; the others are scratch space.
BLANK_ROW, STATE_SCRATCH_ROW, NEXT_STATE_SCRATCH_ROW, TRIED_SCRATCH_ROW, FIRST_ROW = range(5)
ALL_ACTIONS = BLANK_ROW  # as a mask: it allows every action
# A row's flags. STORED: it is part of the table, and was not merely looked up. CHANGED: since it was last saved.
MASKED, PRESET, STORED, CHANGED = 1, 2, 4, 8

SCHEDULE = np.dtype([("kind", "i8"), ("per", "i8"), ("start", "f8"), ("end", "f8"), ("shape", "f8")])

# A setting of one of these types, or a schedule, reaches the kernel under its own name. Labels become their count.
_SETTING_DTYPES: dict[Any, str] = {float: "f8", int: "i8", bool: "?", int | list[int | float | str]: "i8"}
RULE = np.dtype(
    [(name, SCHEDULE) for name in Settings.schedules()]
    + [
        (name, dtype)
        for name, field in Settings.model_fields.items()
        for annotation, dtype in _SETTING_DTYPES.items()
        if field.annotation == annotation
    ],
    align=True,
)

# These are stored in this order and exported by name. A new one goes last, and needs no other change.
COUNTERS = np.dtype(
    [
        ("steps", "i8"),
        ("episodes", "i8"),
        ("pairs_tried", "i8"),
        ("changed_at", "i8"),  # the last step that changed a greedy action
        ("edits", "i8"),  # how often values were set, or a setting that a plan uses was changed
        ("plans", "i8"),  # how often a plan stored values
        ("planned_at", "i8"),  # the steps that the newest of those plans knew of
        ("total_reward", "f8"),
        ("total_duration", "f8"),
        ("episode_reward", "f8"),  # since an episode last ended
        ("reward_rate", "f8"),
        ("epsilon", "f8"),
        ("time", "f8"),
        ("novelty", "f8"),  # the fraction of recent steps that were in a new state
        ("clipping", "f8"),  # the fraction of recent states that lay outside their bins
        # These two follow from the rest, and are recomputed whenever an agent is read.
        ("states", "i8"),
        ("history_shift", "i8"),
        ("monitored_steps", "i8"),  # the steps that the counters below cover; an older release kept none of them
        ("value_bound", "f8"),  # the largest magnitude that the rewards and set values can account for
        ("value_peak", "f8"),  # the largest magnitude of a recently updated value
        ("open_traces", "i8"),  # traces that began and did not end
        ("trace_growth", "f8"),  # the mean change of open_traces per recent step
        # For the average-reward objective: the fields of RateEstimate.
        ("mean_reward", "f8"),
        ("mean_duration", "f8"),
        ("rms_duration", "f8"),
        ("max_duration", "f8"),
        ("mean_value", "f8"),
        ("reference_value", "f8"),
        # For an agent that keeps experience.
        ("experience_start", "i8"),  # the steps before its first record
        ("state_shape", "i8"),  # a hash of the shape that all of its states must have, or 0
        ("plan_due_at", "i8"),  # in steps; 0 before the first plan
        ("dynamics_changed_at", "i8"),  # in steps, as the last plan found; 0 if they did not
        ("model_error", "f8"),
        # For delayed rewards. A decision's number is the count of those before it.
        ("decisions", "i8"),
        ("pending_decisions", "i8"),
        ("expired_decisions", "i8"),
        ("settled_decisions", "i8"),  # learned or dropped
        ("evicted_decisions", "i8"),  # settled ones whose tombstones were deleted
        ("decisions_at_freeze", "i8"),  # 1 + `decisions` when the agent was last frozen, or 0
        ("reward_cursor", "i8"),  # no decision with a lower number waits for its reward
        ("reward_cursor_time", "f8"),  # no decision from there on is older than this
        ("successor_cursor", "i8"),  # the same two, for a decision's successor
        ("successor_cursor_time", "f8"),
        ("clipped_dimension", "i8"),  # of the last state that lay outside its bins, from 1
    ]
)


class Features(NamedTuple):
    """The settings that decide which code runs. Where they are constants, the compiler leaves the rest out."""

    algorithm: int = 0
    policy: int = 0
    played_column: int = 0
    tilings: int = 1
    traced: bool = False
    tried_only: bool = False
    steers: bool = False
    average_reward: bool = False
    on_policy: bool = False
    default_action: int = -1


class KernelState(NamedTuple):
    """An agent's arrays."""

    features: Features
    rule: NDArray[Any]  # one RULE
    counters: NDArray[Any]  # one COUNTERS
    cells: Floats  # [row, column, action]
    masks: Flags  # [row, action]: the last one reported. The kernel names a mask by its row here
    seen: Floats  # [row]: the sum of its visits
    flags: Flags  # [row]
    traces: Floats  # [stream, entry, field]
    points: Floats  # [point, field] of history
    weights: Floats  # [action]: the last computed action weights
    partials: Floats  # scratch space for an exact sum
    arithmetic: Floats  # of the last update


class Journal(NamedTuple):
    """A ring buffer of singly observed transitions, to be sent or tallied later."""

    transitions: NDArray[Any]
    rows: RowIndices  # [transition, state or next state, tiling]
    masks: Flags  # two for each transition
    marks: NDArray[np.int64]


WRITTEN, LIMIT = range(2)  # indices into `marks`: the transitions written, and the count at which the journal is full
DONE, OVERFLOW, FULL = -1, -2, -3  # the status of an update; negative, to share a return value with an action
