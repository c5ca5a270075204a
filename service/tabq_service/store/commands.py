"""Redis commands as values. A task yields commands, so that many tasks can share round trips."""

from collections.abc import Generator, Sequence
from dataclasses import dataclass
from hashlib import sha1
from importlib.resources import files
from typing import Any


@dataclass(slots=True)
class Command:
    """A Redis command, which must be idempotent."""

    shard_key: bytes  # any one of its keys
    arguments: tuple[Any, ...]
    durable: bool = False  # not done until a replica has it, if there is one
    with_run_id: bool = False  # the reply becomes a pair: what tells this run of the server from others, and the reply
    source: bytes = b""  # of a script, for a server that does not know it yet
    delay: float = 0.0  # a poll, which should not be sent sooner


# A task yields None to let the others of its pipeline catch up. Running one phase for all of them, and then the next,
# keeps that phase's code in the CPU's caches, which saves a quarter of the time of a tick.
type Task[T] = Generator[Command | None, Any, T]


class Script:
    """A Lua script in `lua/`."""

    def __init__(self, name: str, durable: bool = False, with_run_id: bool = False) -> None:
        self.source = (files(__package__) / "lua" / f"{name}.lua").read_bytes()
        self.sha = sha1(self.source).hexdigest().encode()
        self.durable, self.with_run_id = durable, with_run_id

    def __call__(self, keys: Sequence[bytes], *arguments: Any) -> Command:
        """Return the command that runs the script with `keys` and `arguments`."""
        arguments = b"EVALSHA", self.sha, len(keys), *keys, *arguments
        return Command(keys[0], arguments, self.durable, self.with_run_id, self.source)
