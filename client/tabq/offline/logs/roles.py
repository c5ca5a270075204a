"""Assigns columns to roles, by the caller's names or by conventional ones."""

import re
from collections.abc import Mapping, Sequence
from itertools import takewhile
from operator import eq

from tabq_core.errors import InvalidRequest, truncate_repr

ColumnNames = str | Sequence[str]  # "a,b" or ["a", "b"]
NamesByRole = Mapping[str, ColumnNames]  # by role; an empty name means that no column has the role
IndicesByRole = dict[str, list[int]]  # by role, for the roles that have columns

_STATE = "(state|obs|observation)s?"
_MASK = "(action|legalaction|validaction)?s?masks?"
_NEXT_AFFIX = "(next|new|prime|tp1|after)"
# By role, patterns for normalised names. A later pattern applies only if no earlier one matched.
_ROLE_PATTERNS = {
    "state": [f"(cur|current)?{_STATE}t?", "s|st"],
    "action": ["actions?t?|act", "a|at"],
    "reward": ["rewards?t?|rew", "r|rt"],
    "next_state": [f"{_NEXT_AFFIX}{_STATE}|{_STATE}{_NEXT_AFFIX}", f"{_NEXT_AFFIX}s|s{_NEXT_AFFIX}|sp|ns|st1"],
    "terminated": ["(is)?(terminated|terminals?|terminations?|absorbing)|term"],
    "truncated": [".*(truncat(ed|ions?)|timeouts?|timedout)|truncs?|timelimit(reached)?", "(is)?last"],
    "done": ["(is|episode)?(dones?|ended|finished)|episode(ends?|over|terminals?)|gameover", "end"],
    "continues": ["notdones?|no[nt]terminals?|continues"],
    "discount": ["discounts?"],
    "first": ["(is)?first(step)?|(is)?episode(starts?|begins?)|newepisode|isstart"],
    "episode": ["(episode|eps?|trajectory|traj)(id|index|idx|number|num|no)?|episodes"],
    "step": ["(time)?step(id|index)?", "t"],
    "mask": [_MASK],
    "next_mask": [f"{_NEXT_AFFIX}{_MASK}|{_MASK}{_NEXT_AFFIX}"],
    "duration": ["durations?"],
    "weight": [],  # never inferred
    "info": ["infos?"],
    "final_state": ["(infos?)?(terminal|final)(obs|observation)s?"],
}
ROLES = tuple(_ROLE_PATTERNS)
REQUIRED = ("state", "action", "reward")
END_ROLES = ("terminated", "truncated", "done", "continues", "discount", "info")
_MULTI_COLUMN_ROLES = ("state", "next_state", "mask", "next_mask", "episode", "final_state")
# Parallel runs reuse episode numbers, so these columns are part of the episode key.
_STREAM = "(env|worker|run|agent)(id|index|idx)?"
# These may delimit episodes. Rows are not joined across a change in one that is ignored.
_BOUNDARY = "(seed|game|match|rollout|session|trial|replicat(e|ion)|experiment)(id|index|idx|number|num|no)?"
_BOUNDARY += "|steptype|(is)?resets?"
_WEIGHT = "(transition)?(prob(ability|s)?|p)|chance|counts?|n|weights?|freq(uency)?"
_NEXT_STATE_HINT = "name its columns with --next-state, or give --next-state '' to take it from the following row"
_NEXT_STATE = f"(?!.*(action|reward|mask)).*next.*|(to|end|result.*){_STATE}|({_STATE}|s)[12]|successor"
_NEXT_EDIT = f"{_NEXT_AFFIX}|p|n|[12]|to|end|post|dst|dest|target"  # edits that turn a state's name into a next state's


def normalize_name(name: str) -> str:
    """Removes case and punctuation from `name`. A trailing `'` or `_` becomes `prime`."""
    return re.sub(r"[\W_]", "", re.sub(r"(?<=\w)['\u2019\u2032_]$", "prime", name.strip().casefold()))


def format_option(role: str) -> str:
    """Returns the command-line option that names the columns of `role`."""
    return "--" + role.replace("_", "-")


def score_header(names: list[str], named: NamesByRole) -> int:
    """Returns how many required roles `names` can fill, given the caller's names in `named`."""
    return sum(
        any(_find_by_name(names, name) for name in split_names(names, named[role]))
        if role in named
        else bool(_find_by_role(names, role) or _find_numbered(names, role))
        for role in REQUIRED
    )


def match_columns(names: list[str], named: NamesByRole) -> IndicesByRole:
    """Assigns columns to roles.

    Args:
        names: The column names.
        named: The column names that the caller gave, by role.

    Returns:
        The column indices of each role that has any.

    Raises:
        InvalidRequest: A required role has no column, or an assignment is ambiguous.
    """
    indices = {role: find_indices(names, requested, format_option(role)) for role, requested in named.items()}
    # The episode or the step may be part of the state too.
    assigned = {index for found in indices.values() for index in found}
    unassigned = ["" if index in assigned else name for index, name in enumerate(names)]
    for role in ROLES:
        if role not in named:
            indices[role] = _detect_role(names if role == "episode" else unassigned, role)
    if "next_state" not in named:
        indices["next_state"] = (
            _find_next_state(unassigned, [names[index] for index in indices["state"]]) or indices["next_state"]
        )
    if "episode" not in named:
        indices["episode"] += _find_by_pattern(unassigned, _STREAM + "|seed" * bool(indices["episode"]))
    if indices["terminated"] and "discount" not in named:
        indices["discount"] = []
    _check_roles(names, named, indices)
    _check_ignored_columns(names, named, indices)
    if indices["next_state"] and "step" not in named:
        indices["step"] = []  # the rows' order does not matter
    return {role: indices[role] for role in ROLES if indices[role]}


def find_stream_columns(names: list[str]) -> list[int]:
    """Returns the indices of the columns that identify parallel environments."""
    return _find_by_pattern(names, _STREAM)


def find_boundary_columns(names: list[str]) -> list[int]:
    """Returns the indices of the columns whose names suggest that they delimit episodes."""
    return _find_by_pattern(names, _BOUNDARY)


def split_names(names: list[str], requested: ColumnNames) -> list[str]:
    """Returns `requested` as a list, split at commas unless it is itself one of `names`."""
    if not isinstance(requested, str):
        return list(requested)
    return [requested] if requested and requested in names else [name for name in requested.split(",") if name.strip()]


def find_indices(names: list[str], requested: ColumnNames, option: str) -> list[int]:
    """Finds columns by exact name, or else by normalised name.

    Args:
        names: The column names.
        requested: The names to find.
        option: The option to cite in an error.

    Returns:
        The indices, in the requested order.

    Raises:
        InvalidRequest: A name matches no column, or several.
    """
    indices = []
    for name in split_names(names, requested):
        if len(found := _find_by_name(names, name)) != 1:
            problem = "several columns are" if found else "no column is"
            raise InvalidRequest(
                f"{option}: {problem} named {truncate_repr(name)}; the columns are {format_names(names)}"
            )
        indices += found
    return indices


def format_names(names: Sequence[str]) -> str:
    """Formats the first 40 of `names` for an error message."""
    return ", ".join(map(truncate_repr, names[:40])) + (", ..." if len(names) > 40 else "")


def _find_by_name(names: list[str], name_query: str) -> list[int]:
    exact = [index for index, name in enumerate(names) if name == name_query]
    return exact or _find_by_pattern(names, re.escape(normalize_name(name_query) or name_query))


def _find_by_pattern(names: list[str], pattern: str) -> list[int]:
    return [index for index, name in enumerate(names) if re.fullmatch(pattern, normalize_name(name))]


def _find_by_role(names: list[str], role: str) -> list[int]:
    return next(filter(None, (_find_by_pattern(names, pattern) for pattern in _ROLE_PATTERNS[role])), [])


def _find_numbered(names: list[str], role: str) -> list[int]:
    """Finds columns such as obs_0 and obs_1, sorted by their numbers."""
    found = _find_by_pattern(names, f"({_ROLE_PATTERNS[role][0]})[0-9]{{1,5}}") if role in _MULTI_COLUMN_ROLES else []
    return sorted(found, key=lambda index: int(re.findall("[0-9]+", normalize_name(names[index]))[-1]))


def _detect_role(names: list[str], role: str) -> list[int]:
    found = _find_by_role(names, role)
    if len(found) > 1:
        candidates = format_names([names[index] for index in found])
        raise InvalidRequest(
            f"each of the columns {candidates} could be the {role}; name one with {format_option(role)}"
        )
    return found or _find_numbered(names, role)


def _find_next_state(names: list[str], state: list[str]) -> list[int]:
    """Finds columns such as next_x and next_y for the `state` columns x and y."""
    parts = [re.escape(normalize_name(name)) for name in state]
    return [index for part in parts for index in _find_by_pattern(names, f"{_NEXT_AFFIX}{part}|{part}{_NEXT_AFFIX}")]


def _check_roles(names: list[str], named: NamesByRole, indices: IndicesByRole) -> None:
    for role, found in indices.items():
        if role in REQUIRED and not found:
            raise InvalidRequest(
                f"no column for the {role} among {format_names(names)}; name it with {format_option(role)}"
            )
        if len(found) > 1 and role not in _MULTI_COLUMN_ROLES:
            raise InvalidRequest(f"{format_option(role)}: must name 1 column (got {len(found)})")
    if len(indices["final_state"]) not in (0, 1, len(indices["state"])):
        raise InvalidRequest("--final-state: name one column, or one for each column of the state")
    state, next_state = ([names[index] for index in indices[role]] for role in ("state", "next_state"))
    if next_state and len(next_state) != len(state):
        raise InvalidRequest(
            f"the next state ({format_names(next_state)}) does not pair with {format_names(state)}; {_NEXT_STATE_HINT}"
        )


def _check_ignored_columns(names: list[str], named: NamesByRole, indices: IndicesByRole) -> None:
    """Rejects an unassigned column that may be a weight or a next state, since ignoring it changes the values."""
    used = {index for found in indices.values() for index in found}
    unused = ["" if index in used else name for index, name in enumerate(names)]
    if not (indices["episode"] or indices["step"] or "weight" in named) and (
        suspects := _find_by_pattern(unused, _WEIGHT)
    ):
        raise InvalidRequest(
            f"column {truncate_repr(names[suspects[0]])} may say how often each row's outcome happens; if "
            "so name it with "
            "--weight, and if it is something else, such as the logging policy's probability, give --weight ''"
        )
    if indices["next_state"] or "next_state" in named:
        return
    state = [normalize_name(names[index]) for index in indices["state"]]
    suspects = _find_by_pattern(unused, _NEXT_STATE)
    edits = [
        {_diff_names(part, normalize_name(name)): index for index, name in enumerate(unused) if name} for part in state
    ]
    for edit, index in edits[0].items():
        is_suspect = re.fullmatch(_NEXT_EDIT, edit[1]) or (len(state) > 1 and not edit[0] and not indices["episode"])
        if is_suspect and all(edit in item for item in edits):
            suspects.append(index)
    if len(state) == 2 and "state" not in named:
        suspects.append(indices["state"][1])
    if suspects:
        raise InvalidRequest(
            f"column {truncate_repr(names[suspects[0]])} may be the next state; give --state, and {_NEXT_STATE_HINT}"
        )


def _diff_names(name: str, other: str) -> tuple[str, str]:
    """Returns the substring of `name` and its replacement that turn `name` into `other`."""
    start = sum(takewhile(bool, map(eq, name, other)))
    end = sum(takewhile(bool, map(eq, name[start:][::-1], other[start:][::-1])))
    return name[start : len(name) - end], other[start : len(other) - end]
