"""Runs the store's tasks against Redis, and turns every Redis failure into one of tabq's errors."""

import time
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from redis import ConnectionPool, exceptions

from tabq_core.errors import Error, Unavailable
from tabq_service.background import raise_if_error, start_greenlet
from tabq_service.store import node
from tabq_service.store.commands import Command, Task
from tabq_service.store.data_directory import find_disk_full_error
from tabq_service.store.topology import Cluster, create_topology

RESHARDING_SECONDS = 2
# A pipeline's commits should fit in one of Redis's reads, since each read ends with a sync of the disk.
_PIPELINE_TASKS, _MAX_PIPELINES = 20, 8
_MAX_WRITE_BYTES = 2**26  # Redis rolls back a write that did not fit, so a full disk may show this much free space


class RedisExecutor:
    """Sends commands to the Redis at a URL, with pipelining, reconnection and cluster redirects."""

    def __init__(self, url: str) -> None:
        self.topology = create_topology(url)

    def execute(self, command: Command) -> Any:
        """Return the reply to `command`. Raises `Unavailable` if Redis fails."""
        return raise_if_error(*self._send([command]))

    def run[T](self, task: Task[T]) -> T:
        """Run `task`, and return its result."""
        return self.run_all([task])[0]

    def run_all[T](self, tasks: Sequence[Task[T]]) -> list[T]:
        """Return the results of `tasks`. Many tasks use several pipelines, so Redis and Python work concurrently."""
        if len(tasks) <= _PIPELINE_TASKS:
            return self._run_pipeline(tasks)
        size = max(_PIPELINE_TASKS, len(tasks) // _MAX_PIPELINES)
        pipelines = [
            start_greenlet(self._run_pipeline, tasks[start : start + size]) for start in range(0, len(tasks), size)
        ]
        return [result for pipeline in pipelines for result in pipeline()]

    def _run_pipeline[T](self, tasks: Sequence[Task[T]]) -> list[T]:
        """Advances the tasks together, with each round of their commands pipelined."""
        results: list[Any] = [None] * len(tasks)
        pending: list[tuple[int, Any]] = [(index, None) for index in range(len(tasks))]
        while True:
            commands = {}
            for index, reply in pending:  # which grows as it is iterated
                try:
                    task = tasks[index]
                    if command := task.throw(reply) if isinstance(reply, Error) else task.send(reply):
                        commands[index] = command
                    else:
                        pending.append((index, None))
                except StopIteration as finished:
                    results[index] = finished.value
            if not commands:
                return results
            batch = list(commands.values())
            if batch[0].delay:
                time.sleep(min(command.delay for command in batch))
            pending = list(zip(commands, self._send(batch)))

    def execute_on(self, pool: ConnectionPool, *arguments: Any) -> Any:
        """Return the reply of the server of `pool` to a command that names no key."""
        command = Command(b"", arguments)
        return raise_if_error(self._recover(pool, command, *node.send_commands(pool, [command])))

    def execute_on_primaries(self, *arguments: Any) -> list[Any]:
        """Return each primary's reply to a command that names no key."""
        try:
            return [self.execute_on(pool, *arguments) for pool in self.topology.get_primaries()]
        except exceptions.RedisClusterException as error:
            raise _translate_error(error) from error

    def _send(self, commands: list[Command]) -> list[Any]:
        shards: dict[ConnectionPool, list[int]] = {}
        replies: list[Any] = [None] * len(commands)
        for index, command in enumerate(commands):
            try:
                shards.setdefault(self.topology.get_pool(command.shard_key), []).append(index)
            except exceptions.SlotNotCoveredError as error:
                replies[index] = _translate_error(error)
            except exceptions.RedisClusterException as error:
                return [_translate_error(error)] * len(commands)
        for pool, indices in shards.items():
            failure = None
            for index, reply in zip(indices, node.send_commands(pool, [commands[index] for index in indices])):
                if isinstance(reply, Exception):
                    # Once a server has failed a second attempt, the rest of its commands need not wait for theirs.
                    reply = failure or self._recover(pool, commands[index], reply)
                    if isinstance(reply, Unavailable) and reply.code in ("redis_down", "resharding"):
                        failure = reply
                replies[index] = reply
        return replies

    def _recover(self, pool: ConnectionPool, command: Command, reply: Any) -> Any:
        cluster = self.topology if isinstance(self.topology, Cluster) else None
        deadline = time.monotonic() + RESHARDING_SECONDS
        reconnected = False
        while isinstance(reply, Exception):
            if isinstance(reply, exceptions.NoScriptError):
                command = replace(command, arguments=(b"EVAL", command.source, *command.arguments[2:]))
            elif cluster and isinstance(reply, exceptions.AskError | exceptions.TryAgainError):
                if time.monotonic() > deadline:
                    return Unavailable("this agent is moving between Redis shards; try again shortly", "resharding")
                cluster.refresh()
                if isinstance(reply, exceptions.AskError):
                    pool = cluster.follow_redirect(pool, reply)
                else:
                    time.sleep(0.02)
            elif type(reply) in (exceptions.ConnectionError, exceptions.ReadOnlyError) and not reconnected:
                reconnected = True
            else:
                self.topology.refresh()
                return _translate_error(reply)
            [reply] = node.send_commands(pool, [command], asking=type(reply) is exceptions.AskError)
        return reply


def _translate_error(error: BaseException) -> Error:
    match error:
        case Error():
            return error
        case exceptions.RedisClusterException() if error.__cause__:
            return _translate_error(error.__cause__)
        case exceptions.OutOfMemoryError():
            return Unavailable("Redis is full; delete agents, or raise its `maxmemory`", "redis_full")
        case exceptions.AuthenticationError():
            return Unavailable("Redis refused the user name or password in the Redis URL", "redis_refused")
        case exceptions.ReadOnlyError():
            return Unavailable(
                "this Redis is a read-only replica; the Redis URL must lead to a primary", "redis_replica"
            )
        case exceptions.MovedError():
            return Unavailable("this Redis is a cluster; start its URL with redis+cluster://", "redis_refused")
        case exceptions.ResponseError() if "No space left on device" in str(error):
            return Unavailable("the disk that holds Redis's data is full; make room on it", "disk_full")
        case exceptions.ResponseError() if not isinstance(error, exceptions.ClusterDownError):
            return Unavailable(f"Redis refused the request: {str(error)[:200]}", "redis_refused")
        case exceptions.BusyLoadingError():
            return Unavailable("Redis is loading its data; try again shortly", "redis_loading")
    down = find_disk_full_error(_MAX_WRITE_BYTES) or Unavailable(
        "Redis is down or not answering; try again shortly", "redis_down"
    )
    down.__cause__ = error
    return down
