"""Maps a key to the connection pool of its Redis server. This is the only module that uses redis-py's internals."""

import re
import time
from contextlib import suppress
from functools import cached_property
from typing import Any

from redis import BlockingConnectionPool, ConnectionPool
from redis.backoff import NoBackoff
from redis.cluster import ClusterNode, NodesManager
from redis.connection import parse_url
from redis.crc import key_slot
from redis.exceptions import AskError, RedisClusterException, SlotNotCoveredError
from redis.retry import Retry

from tabq_core.errors import InvalidRequest

_DEFAULTS = {"max_connections": 64, "timeout": 5, "socket_timeout": 5, "socket_connect_timeout": 1}
# The store reads replies as bytes, and decides by itself what is sent again.
_FIXED = {"protocol": 2, "decode_responses": False, "retry": Retry(NoBackoff(), 0)}
_REFRESH_SECONDS = 0.1


class _Pool(BlockingConnectionPool):
    def ensure_connection(self, connection: Any) -> None:
        """Without polling the socket, which is slow under gevent: the executor retries on a broken connection."""
        connection.connect()


class SingleServer:
    """A Redis that is not a cluster."""

    def __init__(self, options: dict[str, Any]) -> None:
        self._pool = _create_pool(options)

    def get_pool(self, key: bytes) -> ConnectionPool:
        """Return the server's pool."""
        return self._pool

    def get_primaries(self) -> list[ConnectionPool]:
        """Return the server's pool, in a list."""
        return [self._pool]

    def refresh(self) -> None:
        """Do nothing, since there is no slot map."""
        pass


class Cluster:
    """A Redis Cluster. It uses only redis-py's slot map, since WAIT must use the connection that wrote."""

    def __init__(self, seeds: list[dict[str, Any]]) -> None:
        self.seeds = [_create_pool(options) for options in seeds]
        self._options = {name: value for name, value in seeds[0].items() if name not in ("host", "port")}
        self._refreshed = 0.0

    @cached_property
    def _map(self) -> NodesManager:
        """Read on first use, so that a worker can start while the cluster is down."""
        addresses = [seed.connection_kwargs for seed in self.seeds]
        return NodesManager(
            [ClusterNode(each.get("host", "localhost"), each.get("port", 6379)) for each in addresses],  # type: ignore[no-untyped-call]
            from_url=True,
            dynamic_startup_nodes=False,
            connection_pool_class=_Pool,
            **self._options,
        )

    def get_pool(self, key: bytes) -> ConnectionPool:
        """Return the pool of the primary that holds `key`."""
        try:
            return _get_node_pool(self._map.get_node_from_slot(key_slot(key)))
        except SlotNotCoveredError:
            self.refresh()
            raise

    def follow_redirect(self, source: ConnectionPool, redirect: AskError) -> ConnectionPool:
        """Return the pool of the server that `redirect`, a reply from `source`, names."""
        host = redirect.host or source.connection_kwargs["host"]  # "MOVED 7629 :6380" means the same host
        if node := self._map.get_node(host, redirect.port):
            return _get_node_pool(node)
        return _create_pool(self._options | {"host": host, "port": redirect.port})  # a new shard, which has no slot yet

    def get_primaries(self) -> list[ConnectionPool]:
        """Return the pool of each primary."""
        return [_get_node_pool(node) for node in self._map.get_nodes_by_server_type("primary")]

    def refresh(self) -> None:
        """Reload the slot map, at most once per `_REFRESH_SECONDS`."""
        if time.monotonic() - self._refreshed > _REFRESH_SECONDS:
            self._refreshed = time.monotonic()
            with suppress(RedisClusterException):  # then the old map stays
                self._map.initialize()


def create_topology(url: str) -> SingleServer | Cluster:
    """Return the topology for a Redis `url`, without connecting. Raises `InvalidRequest` if it is malformed."""
    with suppress(ValueError):  # its message may quote a password
        if cluster := re.fullmatch(r"(rediss?)\+cluster://(.*@)?([^/?]*)(.*)", url):
            scheme, user, hosts, rest = cluster.groups("")
            return Cluster([_parse_options(f"{scheme}://{user}{host}{rest}") for host in hosts.split(",")])
        return SingleServer(_parse_options(url))
    raise InvalidRequest(
        "the Redis URL is not understood: start it with redis://, rediss://, unix://, redis+cluster:// or "
        "rediss+cluster://, and percent-encode special characters in its password"
    )


def _parse_options(url: str) -> dict[str, Any]:
    if "@" in re.sub(r"^\w+://[^/?#]*", "", url) and not url.startswith("unix:"):
        raise ValueError  # an unescaped password, part of which would be parsed as the host and reach a log
    return _DEFAULTS | dict(parse_url(url)) | _FIXED  # type: ignore[no-untyped-call]


def _create_pool(options: dict[str, Any]) -> ConnectionPool:
    try:
        pool = _Pool(**options)  # type: ignore[no-untyped-call]
        pool.connection_class(**pool.connection_kwargs)  # connects to nothing, but checks the options
    except TypeError as error:
        raise InvalidRequest(f"the Redis URL has an option that redis-py does not take ({error})") from None
    return pool


def _get_node_pool(node: Any) -> ConnectionPool:
    pool: ConnectionPool = node.redis_connection.connection_pool
    return pool
