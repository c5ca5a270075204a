"""Logs of environments that reset automatically, as Gymnasium's and Stable-Baselines3's vector environments do.

With next-step autoreset, the row after an episode's end is the reset itself, with the reward 0. With same-step
autoreset, the last row of an episode has the next episode's first observation as its next state.
"""

from collections.abc import Iterable, Iterator

from tabq.offline.logs.row_parser import Row, RowParser
from tabq_core.errors import InvalidRequest

AUTORESET_LAYOUTS = NEXT_STEP, SAME_STEP = "next-step-autoreset", "same-step-autoreset"
_MIN_SAME_STEP_ENDS = 3


def remove_autoreset(rows: Iterable[Row], parser: RowParser, layout: str) -> Iterator[Row]:
    """Yields `rows` without the transitions that are resets.

    Args:
        rows: The rows, in file order.
        parser: The parser of the rows.
        layout: One of `AUTORESET_LAYOUTS`.

    Raises:
        InvalidRequest: With next-step autoreset, the row after an episode's end has a reward.
    """
    for ended, row in _pair_with_ends(rows, parser):
        if layout == SAME_STEP and row.ends and not row.has_final_state:
            row.next_state = None
        elif layout == NEXT_STEP and ended:
            if row.reward:
                raise InvalidRequest(
                    f"{parser.locate('reward', row.line)}: must be 0 in the autoreset row after an episode's end "
                    f"(got {row.reward}); name the column that identifies the environment `env_id`, or omit --layout"
                )
            if "next_state" in parser.role_indices:
                continue
            row.episode, row.action, row.reward, row.is_first = ended.episode, None, None, False
        yield row


def check_autoreset(rows: Iterable[Row], parser: RowParser) -> Iterator[Row]:
    """Yields `rows` unchanged, and stops as soon as an episode end rules out an autoreset.

    Args:
        rows: The rows, in file order.
        parser: The parser of the rows.

    Raises:
        InvalidRequest: After the last row, if every episode end has the signature of an autoreset.
    """
    evidence = _Evidence()
    for ended, row in _pair_with_ends(rows, parser):
        if evidence.initial_state is None:
            evidence.initial_state = row.state
        yield row
        if ended and not _is_continuous(ended, row, parser):
            return
        if ended:
            evidence.add(ended, row)
    if layout := evidence.infer_layout():
        raise InvalidRequest(
            f"{parser.locate('state', evidence.line)}: after each episode's end, the following row starts where that "
            f"episode stopped, as in a log of an environment with autoreset; give --layout {layout} to leave the "
            "resets out, or --layout before if every row is a real step"
        )


class _Evidence:
    """Summarises the episode ends whose next state is the state of the following row."""

    def __init__(self) -> None:
        self.line = self._count = 0
        self._has_reward = self._has_jump = self._has_termination = self._has_varied_starts = False
        self._has_moving_truncation = False
        self._first_start = self.initial_state = None

    def add(self, ended: Row, row: Row) -> None:
        if not self._count:
            self.line, self._first_start = row.line, row.state
        self._count += 1
        self._has_reward |= bool(row.reward) or row.ends
        self._has_jump |= row.next_state != row.state
        self._has_termination |= ended.terminated
        self._has_varied_starts |= row.state != self._first_start
        self._has_moving_truncation |= not ended.terminated and ended.state != ended.next_state

    def infer_layout(self) -> str | None:
        # A continuing task that is cut into episodes is continuous too, but never terminates and has varied starts.
        restarts = self._has_termination or not self._has_varied_starts
        if restarts and self._has_moving_truncation and self._has_reward and self._count >= _MIN_SAME_STEP_ENDS:
            return SAME_STEP
        if self._has_reward or not self._has_jump:
            return None
        if restarts and self._has_moving_truncation:
            return f"{NEXT_STEP} (if that row is the reset) or {SAME_STEP}"
        # Terminations that all lead to the initial state are a same-step autoreset, whose next states are never used.
        is_harmless = self._has_termination and not self._has_varied_starts and self._first_start == self.initial_state
        return None if is_harmless else NEXT_STEP


def _pair_with_ends(rows: Iterable[Row], parser: RowParser) -> Iterator[tuple[Row | None, Row]]:
    """Yields each row with its environment's previous row, if that ended an episode."""
    ended: dict[object, Row] = {}
    for row in rows:
        if not (ended or row.ends):
            yield None, row
            continue
        stream = tuple(row.cells[index] for index in parser.stream_indices)
        previous = ended.pop(stream, None)
        if row.ends:
            ended[stream] = row
        yield previous, row


def _is_continuous(ended: Row, row: Row, parser: RowParser) -> bool:
    if not ended.terminated:
        return ended.next_state == row.state and not ended.has_final_state
    # The next state of a terminated row is not parsed.
    return all(
        ended.cells[a] == row.cells[b] for a, b in zip(parser.role_indices["next_state"], parser.role_indices["state"])
    )
