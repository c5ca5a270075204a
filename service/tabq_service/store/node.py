"""One Redis server: a round trip on a pooled connection, and the wait for a replica that must follow a write on it."""

import logging
from collections.abc import Sequence
from typing import Any

from hiredis import pack_command
from redis import ConnectionPool, exceptions

from tabq_core.errors import Unavailable
from tabq_service.store.commands import Command

REPLICA_MILLISECONDS = 2000

log = logging.getLogger("tabq")


def send_commands(pool: ConnectionPool, commands: Sequence[Command], asking: bool = False) -> list[Any]:
    """Return a reply or exception for each command, in one round trip. `asking` follows an ASK redirect."""
    try:
        connection: Any = pool.get_connection()
        try:
            return _exchange(connection, commands, asking)
        except BaseException:
            connection.disconnect()  # replies may be left unread on it
            raise
        finally:
            pool.release(connection)
    except (exceptions.RedisError, OSError) as error:
        pool.disconnect(inuse_connections=False)  # the idle connections are probably broken too
        log.info("Redis: %s", error)
        return [error] * len(commands)


def _exchange(connection: Any, commands: Sequence[Command], asking: bool) -> list[Any]:
    pipeline = [(b"ASKING",), commands[0].arguments] if asking else [command.arguments for command in commands]
    # Scripts on managed services cannot run INFO, so it follows them on their connection. Some have no ROLE at all.
    if durable := any(command.durable for command in commands):
        pipeline.append((b"INFO", b"replication"))
    if with_run_id := any(command.with_run_id for command in commands):
        pipeline.append((b"INFO", b"server"))
    replies = _send_pipeline(connection, pipeline)[asking:]
    run_id = _parse_run_id(replies.pop()) if with_run_id else b""
    if durable and _has_replica(replies.pop()):
        [confirmed] = _send_pipeline(connection, [(b"WAIT", 1, REPLICA_MILLISECONDS)])
        if not (isinstance(confirmed, int) and confirmed > 0):
            unconfirmed = Unavailable("no Redis replica confirmed the write in time; send it again", "no_replica")
            return [unconfirmed] * len(commands)
    if with_run_id:
        return [
            (run_id, reply) if command.with_run_id and not isinstance(reply, Exception) else reply
            for command, reply in zip(commands, replies)
        ]
    return replies


def _parse_run_id(server: bytes | Exception) -> bytes:
    if isinstance(server, Exception):
        raise server
    return server.partition(b"run_id:")[2][:8] or b"0" * 8


def _has_replica(replication: bytes | Exception) -> bool:
    if isinstance(replication, Exception):
        raise replication
    if b"role:slave" in replication:
        raise exceptions.ReadOnlyError("this server is now a replica")
    return b"state=online" in replication


def _send_pipeline(connection: Any, pipeline: list[tuple[Any, ...]]) -> list[Any]:
    connection.send_packed_command([b"".join(map(pack_command, pipeline))], check_health=False)
    replies = []
    for _ in pipeline:
        try:
            replies.append(connection.read_response())
        except exceptions.ReadOnlyError:
            raise  # a demoted primary keeps its connections, and only a new one can reach its successor
        except exceptions.ResponseError as error:
            replies.append(error)
    return replies
