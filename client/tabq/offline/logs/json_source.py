"""Reads a log in JSON or JSON Lines."""

from collections.abc import Iterator
from itertools import chain
from typing import Any, TextIO

from pydantic_core import from_json, to_json

from tabq.offline.logs.cells import CellRows
from tabq.offline.logs.roles import END_ROLES, IndicesByRole
from tabq_core.errors import InvalidRequest, truncate_repr


class JsonSource:
    """JSON objects, each of which is a step or has a list of steps in each field.

    Args:
        file: The open file.
        is_single_document: Whether the file is one JSON value rather than JSON Lines.
    """

    delimiter = ""

    def __init__(self, file: TextIO, is_single_document: bool) -> None:
        self._file, self.unit = file, "record" if is_single_document else "line"
        self.has_list_fields = False
        file.seek(0)
        self._value = _parse_json(file.read(), "") if is_single_document else None
        # The whole file is read for its names, since `terminated` may first appear on any line.
        self.names = list(dict.fromkeys(chain.from_iterable(record for _, record in self._iter_records())))
        self.header_line = next(self._iter_records(), (1,))[0]

    def choose_layout(self, role_indices: IndicesByRole, layout: str | None) -> None:
        """Sets `has_list_fields`. A list of one reward may also be a scalar that R boxed.

        Args:
            role_indices: The column indices by role.
            layout: The `layout` option, or None to infer it.

        Raises:
            InvalidRequest: Both layouts are possible.
        """
        state, reward = self.names[role_indices["state"][0]], self.names[role_indices["reward"][0]]
        shapes = set()
        for _, record in self._iter_records():
            rewards, states = record.get(reward), record.get(state)
            if type(rewards) is not list or type(states) is not list:
                return
            if len(rewards) > 1 or layout == "lists" or reward.lower() == "rewards":
                self.has_list_fields = True
                return
            shapes.add((len(states), list in map(type, states)))
        self.has_list_fields = shapes == {(1, True)} and "next_state" in role_indices
        if {length for length, _ in shapes} == {2} and "next_state" not in role_indices and not layout:
            raise InvalidRequest(
                f"each {truncate_repr(state)} may be one state or two; give --layout lists if each "
                f"{self.unit} is an episode, "
                "or --layout before if it is a step"
            )

    def iter_rows(self, role_indices: IndicesByRole) -> CellRows:
        """Yields a row per step, with only the cells in `role_indices` filled."""
        selected = [(index, self.names[index]) for index in chain(*role_indices.values())]
        is_section = self.has_list_fields and not {"episode", "next_state"} & role_indices.keys()
        for line, record in self._iter_records():
            for step in self._split_steps(line, record, role_indices) if self.has_list_fields else [record]:
                cells = [b""] * len(self.names)
                for index, name in selected:
                    cells[index] = to_json(step.get(name))
                yield line, str(line) if is_section else "", cells

    def _split_steps(self, line: int, record: dict[str, Any], role_indices: IndicesByRole) -> list[dict[str, Any]]:
        rewards = record.get(self.names[role_indices["reward"][0]])
        count = len(rewards) if type(rewards) is list else 1
        steps: list[dict[str, Any]] = [{} for _ in range(count + 1)]  # the last holds a final observation
        for role, name in ((role, self.names[index]) for role, found in role_indices.items() for index in found):
            values = record.get(name)
            if type(values) is not list:  # a scalar end flag applies to the last step, and other scalars to all
                values = [None if role in END_ROLES else values] * (count - 1) + [values]
            elif len(values) - count not in (0, role in ("state", "mask", "step", "info")):
                raise InvalidRequest(
                    f"{self.unit} {line}, column {truncate_repr(name)}: {len(values)} value(s) beside "
                    f"{count} reward(s); "
                    "give one for each step, or scalarise the reward if it is a vector"
                )
            for step, value in zip(steps, values + values[-1:] if role == "episode" else values):
                step[name] = value
        return (
            steps
            if self.names[role_indices["state"][0]] in steps[-1] and "next_state" not in role_indices
            else steps[:-1]
        )

    def _iter_records(self) -> Iterator[tuple[int, dict[str, Any]]]:
        self._file.seek(0)
        records: Iterator[tuple[int, Any]] = (
            (line, _parse_json(text.rstrip(), f"line {line}: "))
            for line, raw_line in enumerate(self._file, 1)
            if (text := raw_line.removeprefix("\ufeff")).startswith("{") or not is_blank_or_comment(text)
        )
        if self._value is not None:
            records = enumerate(self._value if type(self._value) is list else [self._value], 1)
        for line, record in records:
            if type(record) is not dict:
                raise InvalidRequest(f"{self.unit} {line}: not a JSON object; write each step as one")
            yield line, record


def _parse_json(text: str, location: str) -> Any:
    try:
        return from_json(text)  # exact for integers of any size, which orjson would round
    except ValueError as error:
        problem = str(error).replace(" line 1 ", " ") if location else error
        raise InvalidRequest(f"{location}broken JSON ({problem}); write an object on each line, or one array") from None


def is_blank_or_comment(line: str) -> bool:
    """Returns whether `line` is blank, or starts with `#` or `//`."""
    return not line.strip() or line.lstrip().startswith(("#", "//"))
