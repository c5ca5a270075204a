"""Parses arrays and objects as JSON, Python, NumPy, PyTorch and R print them, without evaluating code."""

import re
from collections import deque
from contextlib import suppress
from typing import Any

from pydantic_core import from_json

from tabq_core import limits

Tokens = deque[str]

_WRAPPER = r"(?:(?:np|numpy)\.(?:u?int|float|bool|str|array)\w*|array|tensor)\("
_VECTOR = r"(?:c|list)\("
_NUMBER = r"[-+]?(?:(?:0|[1-9][0-9]*)(?:\.[0-9]*)?|\.[0-9]+)(?:[eE][-+]?[0-9]+)?"
_STRING = r""""(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\[\\'nrtxuU])*'"""
_CONSTANTS = {"true": True, "np.true_": True, "false": False, "np.false_": False, "none": None, "null": None}

# An unclosed quote consumes the rest: trying each later quote as a start would take quadratic time.
_tokenize = re.compile(rf"""{_WRAPPER}|{_VECTOR}|{_STRING}|["'][\s\S]*|[\w.+-]+|\S""").findall
_is_wrapper, _is_vector = re.compile(_WRAPPER).fullmatch, re.compile(_VECTOR).fullmatch
_is_number, _is_string = re.compile(_NUMBER).fullmatch, re.compile(_STRING).fullmatch
# The last form is a named tuple or a dataclass: rejected, since as text it would match no live state.
looks_like_literal = re.compile(rf"[\[({{]|{_WRAPPER}|{_VECTOR}|np\.(?:True|False)_$|\w+\(\w+=").match


def read_literal(text: str, is_prefix: bool = False) -> Any:
    """Parses one printed value.

    Args:
        text: The printed value.
        is_prefix: Whether other text may follow it.

    Returns:
        The value, as lists, dictionaries and scalars.

    Raises:
        ValueError: `text` is malformed or nested too deeply.
    """
    if text.startswith(("[", "(")) and text.endswith("]" if text[0] == "[" else ")"):
        with suppress(ValueError):
            return from_json(f"[{text[1:-1]}]", allow_inf_nan=False)  # most cells, and many times faster
    if text.startswith('{"') and text.count("{") + text.count("[") <= limits.MAX_STATE_DEPTH:
        with suppress(ValueError):
            return from_json(text, allow_inf_nan=False)
    tokens = deque(_tokenize(text))
    try:
        value = _parse_value(tokens, 0)
    except IndexError:
        raise ValueError("unexpected end of text") from None
    if tokens and not is_prefix:
        raise ValueError(f"unexpected {tokens[0][:20]!r}")
    return value


def _parse_value(tokens: Tokens, depth: int) -> Any:
    token = tokens.popleft()
    if _is_number(token):
        return int(token) if token.lstrip("+-").isdigit() else float(token)
    if depth > 2 * limits.MAX_STATE_DEPTH:  # each level may have a wrapper
        raise ValueError("it is nested too deeply")
    if token in ("[", "(") or _is_vector(token):
        return _parse_items(tokens, "]" if token == "[" else ")", depth + 1)
    if token == "{":
        return _parse_members(tokens, depth + 1)
    if token.lower() in _CONSTANTS:
        return _CONSTANTS[token.lower()]
    if _is_string(token):
        return _unquote_string(token)
    if _is_wrapper(token):
        return _parse_wrapped(tokens, depth + 1)
    raise ValueError(f"unexpected {token[:20]!r}")


def _parse_items(tokens: Tokens, closing_bracket: str, depth: int) -> list[Any]:
    items, commas = [], set()
    while tokens[0] != closing_bracket:
        items.append(_parse_value(tokens, depth))
        if tokens[0] != closing_bracket:
            commas.add(_accept_token(tokens, ","))
    if len(commas) > 1:  # "[1,5 2,5]" has decimal commas, not four items
        raise ValueError("both commas and spaces separate its items")
    tokens.popleft()
    return items


def _parse_members(tokens: Tokens, depth: int) -> dict[str, Any]:
    members = {}
    while not _accept_token(tokens, "}"):
        name = _parse_value(tokens, depth)
        if type(name) is not str or not _accept_token(tokens, ":"):
            raise ValueError("an object needs a quoted name and a colon before each value")
        members[name] = _parse_value(tokens, depth)
        _accept_token(tokens, ",")
    return members


def _parse_wrapped(tokens: Tokens, depth: int) -> Any:
    """Parses the arguments of a call such as `array(..., dtype=int8)`, and returns the first."""
    value = _parse_value(tokens, depth)
    while _accept_token(tokens, ","):
        if tokens.popleft() not in ("dtype", "device") or not _accept_token(tokens, "="):
            raise ValueError("only `dtype` and `device` may follow an array")
        tokens.popleft()
    if not _accept_token(tokens, ")"):
        raise ValueError(f"unexpected {tokens[0][:20]!r}")
    return value


def _accept_token(tokens: Tokens, expected: str) -> bool:
    return tokens[0] == expected and bool(tokens.popleft())


def _unquote_string(token: str) -> Any:
    if token[0] == '"':
        return from_json(token.encode())
    return token[1:-1].encode("latin-1", "backslashreplace").decode("unicode_escape")
