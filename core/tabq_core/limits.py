"""The limits that the service enforces and the client stays under."""

MAX_BODY_BYTES = 16 * 2**20
MAX_ITEMS = 10_000  # transitions, calls or rows in one request
MAX_COLUMN_LENGTH = 200_000  # transitions in one request, as columns
MAX_Q_VALUES = 2_000_000  # rows touched by one request, times the actions in a row
MAX_WORK = 200_000_000  # transitions in one request, times `batches.estimate_work`: it bounds the time in the kernel
MAX_ACTIONS = 10_000
MAX_STATE_BYTES = 16 * 2**10
MAX_STATE_DEPTH = 16
MAX_DIMENSIONS = 1000
MAX_EXPERIENCE = 200_000  # raw transitions that one agent keeps
MAX_TILINGS = 64
MAX_LABELS = 32
MAX_SCORES = 1024
MAX_STREAMS_PER_REQUEST = 1024  # in one request
MAX_OPEN_STREAMS = 4096  # a stream's trace lasts until at least this many others have been used
MAX_TRACE_STEPS, MAX_TRACE_CELLS = 512, 2048  # the entries of one trace, and those times the tilings
MAX_STREAM_NAME_LENGTH = 64
MAX_PENDING_DECISIONS = 100_000  # of one agent
MAX_ADOPTED_DECISIONS = 1000  # in one request
MAX_DECISION_ID_LENGTH = 128
DECISION_TOMBSTONES = 10_000  # a settled decision's id is recognized until at least this many others have settled
WEEK_SECONDS = 604_800.0
WARM_START_VISITS = 10_000  # what a set value counts as by default: the default alpha has then reached its floor


def get_max_rows_per_request(actions: int) -> int:
    """Returns how many rows of `actions` values one request may hold."""
    return min(MAX_ITEMS, MAX_Q_VALUES // actions)
