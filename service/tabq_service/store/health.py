"""Whether Redis takes writes, and whether it is configured to store tables safely."""

from tabq_core.errors import Conflict, Unavailable
from tabq_service.store.commands import Script
from tabq_service.store.data_directory import find_disk_full_error
from tabq_service.store.executor import RedisExecutor
from tabq_service.store.topology import Cluster

# Redis refuses a script that may write wherever it would refuse a commit: on a replica, or when it cannot persist.
# Out of memory it stays healthy, since it still serves the deletes that free memory.
_MAY_WRITE = b"#!lua flags=allow-oom\nreturn 1"
_PROBE = Script("probe")


def check_writable(executor: RedisExecutor) -> None:
    """Raise `Unavailable` unless every primary accepts writes."""
    if error := find_disk_full_error():
        raise error
    executor.execute_on_primaries(b"EVAL", _MAY_WRITE, 0)


def inspect_servers(executor: RedisExecutor) -> list[str]:
    """Return warnings about the servers' configuration. Raises `Conflict` if one cannot be used."""
    cluster = isinstance(executor.topology, Cluster)
    try:
        reports = executor.execute_on_primaries(b"INFO")
    except Unavailable as error:
        if "Cluster mode is not enabled" not in str(error.__cause__):
            raise
        raise Conflict("this Redis refuses CLUSTER SLOTS; if it is no cluster, take +cluster out of its URL") from None
    warnings = {warning for report in reports for warning in _check_info(report.decode(errors="replace"), cluster)}
    warnings.update(_check_fsync(executor))
    check_writable(executor)
    # A missing permission must fail now, and not after a commit has been applied.
    executor.execute_on_primaries(b"WAIT", 0, 1)
    executor.execute(_PROBE([b"tabq:probe"]))
    return sorted(warnings)


def _check_fsync(executor: RedisExecutor) -> list[str]:
    """Return a warning unless every primary is known to sync each write."""
    try:
        replies = executor.execute_on_primaries(b"CONFIG", b"GET", b"appendfsync")
    except Unavailable:  # managed services refuse CONFIG
        return ["Redis refuses CONFIG GET appendfsync; unless that is `always`, a crash can lose acknowledged updates"]
    return [
        f"Redis has appendfsync {policy.decode()}, so a crash of its machine can lose the acknowledged updates of "
        f"the last {seconds} seconds; set appendfsync to always"
        for policy, seconds in ((b"everysec", 2), (b"no", 30))
        if [b"appendfsync", policy] in replies
    ]


def _check_info(report: str, cluster: bool) -> list[str]:
    """Managed services leave out some of INFO's fields, and what is left out passes."""
    info = dict(line.split(":", 1) for line in report.splitlines() if ":" in line)
    if "sentinel_masters" in info:
        raise Conflict("this is a Redis Sentinel, which tabq does not ask; give an address that follows the primary")
    if int(info.get("redis_version", "7").split(".")[0]) < 7:
        raise Conflict(f"this is Redis {info['redis_version']}, and tabq needs 7.0 or later, or Valkey")
    if info.get("maxmemory") != "0" and info.get("maxmemory_policy", "noeviction") != "noeviction":
        raise Conflict(
            f"Redis has maxmemory-policy {info['maxmemory_policy']}, so it may evict tables or receipts; "
            "set maxmemory-policy to noeviction"
        )
    if info.get("cluster_enabled") == "1" and not cluster:
        raise Conflict("this Redis is a cluster; start its URL with redis+cluster://")
    if info.get("aof_enabled") == "0":
        return ["Redis has appendonly off, so a crash of it can lose acknowledged updates"]
    return []
