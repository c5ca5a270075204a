"""The kinds of player: agents, random and scripted players, and pools of them."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

from tabq.agents.base import BaseAgent
from tabq_core.errors import create_field_error, truncate_repr

Script = Callable[[Any, Any], Any]  # maps an observation and its mask (or None) to an action
Member = BaseAgent | str | Script


class Pool:
    """A player that draws one of its members uniformly for each game.

    Args:
        members: Agents, learners, "random", or functions from an observation and a mask to an action.

    Raises:
        InvalidRequest: If `members` is empty, or holds anything else.
    """

    def __init__(self, members: Iterable[Member]) -> None:
        self.members = [check_member(member, "a pool's member") for member in members]
        if not self.members:
            raise create_field_error("members", "a pool needs at least one member (got none)")

    def add(self, member: Member) -> None:
        """Adds `member`, also during a run. For a frozen snapshot, add `agent.pull().fork(frozen=True)`."""
        self.members.append(check_member(member, "a pool's member"))

    def __len__(self) -> int:
        return len(self.members)


Player = Member | Pool
Players = Player | Mapping[Any, Player]


def check_member(player: Any, parameter: str) -> Any:
    """Returns `player`.

    Raises:
        InvalidRequest: If it is not an agent, "random" or a function. The message begins with `parameter`.
    """
    if isinstance(player, BaseAgent) or callable(player) or (isinstance(player, str) and player == "random"):
        return player
    raise create_field_error(
        parameter, f'must be an Agent, a Learner, "random" or a function (got {truncate_repr(player)})'
    )


def get_members(player: Player) -> list[Member]:
    """Returns the members of a pool, or a list of `player` alone."""
    return player.members if isinstance(player, Pool) else [player]


def iter_agents(players: Players) -> Iterator[BaseAgent]:
    """Yields each agent and learner in `players`, including those in pools."""
    for player in players.values() if isinstance(players, Mapping) else [players]:
        yield from (member for member in get_members(player) if isinstance(member, BaseAgent))
