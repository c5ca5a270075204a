"""The compose stack's Redis starts by itself after a torn write, and keeps only whole commits."""

import os
import shutil

import pytest

from tests.support.harness import ROOT, Redis

pytestmark = pytest.mark.skipif(not shutil.which("redis-check-aof"), reason="needs Redis's own programs")


def create_server(directory):
    server = Redis(directory)
    server.command = ["sh", str(ROOT / "docker/start-redis.sh"), "--bind", "127.0.0.1", "--port", str(server.port)]
    return server


def commit(server):
    server.client.eval("redis.call('INCR', 'first') redis.call('INCR', 'second')", 0)


@pytest.mark.parametrize("missing_bytes", [1, 14, 20, 40, 70])  # EXEC takes 14, and each INCR about 25
def test_a_torn_commit_is_dropped_whole_and_never_returns(tmp_path, missing_bytes):
    with create_server(tmp_path) as server:
        for _ in range(3):
            commit(server)
    path = tmp_path / "appendonlydir/appendonly.aof.1.incr.aof"
    os.truncate(path, path.stat().st_size - missing_bytes)
    for expected in (b"2", b"3"):
        with create_server(tmp_path) as server:
            assert server.client.mget("first", "second") == [expected, expected]
            commit(server)


def test_damage_before_the_end_stops_the_start_and_changes_no_file(tmp_path):
    with create_server(tmp_path) as server:
        for _ in range(3):
            commit(server)
    path = tmp_path / "appendonlydir/appendonly.aof.1.incr.aof"
    path.write_bytes(damaged := path.read_bytes().replace(b"*2\r\n$4\r\nINCR", b"?2\r\n$4\r\nINCR", 1))
    with pytest.raises(AssertionError, match="Bad file format"):
        create_server(tmp_path).start()
    assert path.read_bytes() == damaged
