"""Reads the lines of a stream of chunks, either one at a time or many at once."""

import re
from codecs import BOM_UTF8
from collections.abc import Iterable

from tabq_core import limits
from tabq_core.errors import create_too_large_error
from tabq_core.text_columns import TextColumn

_match_line = re.compile(rb"[^\r\n]*(?:\r\n?|\n)?").match


class LineReader:
    """An iterator over the non-blank lines of `chunks`, which may be split anywhere, with their line numbers."""

    def __init__(self, chunks: Iterable[bytes]) -> None:
        self._chunks, self._line_number = iter(chunks), 0
        self._text, self._position, self._partial_line = b"", 0, b""
        self._lines: TextColumn | None = None  # of `_text`

    def __iter__(self) -> LineReader:
        return self

    def __next__(self) -> tuple[int, bytes]:
        while self._fill_buffer():
            line = _match_line(self._text, self._position)[0]  # type: ignore[index]
            self._position += len(line)
            self._line_number += 1
            if line.removeprefix(BOM_UTF8).strip():
                return self._line_number, line
        raise StopIteration

    def peek_lines(self, max_count: int) -> TextColumn:
        """Returns up to `max_count` of the next lines that end with a line feed, without it. There may be none."""
        self._fill_buffer()
        if self._lines is None:
            self._lines = TextColumn.from_lines(self._text)[:-1]
        first = self._lines.starts.searchsorted(self._position)
        lines = self._lines[first : first + max_count]
        return lines if self._position in lines.starts[:1] else lines[:0]

    def skip_lines(self, lines: TextColumn) -> None:
        """Consumes `lines`, the last result of `peek_lines`."""
        self._position = int(lines.ends[-1]) + 1
        self._line_number += len(lines)

    def _fill_buffer(self) -> bool:
        """Reads until the buffer holds a whole line, and returns False at the end of the stream."""
        while self._position == len(self._text):
            if len(self._partial_line) > limits.MAX_BODY_BYTES:
                raise create_too_large_error(f"line {self._line_number + 1}: over the limit of 16 MiB")
            chunk = next(self._chunks, None)
            text = self._partial_line + (chunk or b"")
            # A final carriage return may be the first half of a line end.
            end = len(text) if chunk is None else max(text.rfind(b"\n"), text.rfind(b"\r", 0, -1)) + 1
            self._text, self._position, self._partial_line, self._lines = text[:end], 0, text[end:], None
            if chunk is None:
                return bool(text)
        return True
