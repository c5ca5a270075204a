"""Fails when gunicorn or redis-py changes an internal that `gunicorn_patches` or `topology` relies on."""

import inspect

from gunicorn import util
from gunicorn.arbiter import Arbiter
from gunicorn.workers.base import Worker
from redis import ConnectionPool
from redis.cluster import NodesManager


def get_parameters(function):
    return list(inspect.signature(function).parameters)


def test_gunicorn_looks_up_the_patched_names():
    assert [get_parameters(getattr(Arbiter, f"handle_{name}")) for name in ("int", "hup", "term")] == [["self"]] * 3
    assert 'getattr(self, "handle_' in inspect.getsource(Arbiter).replace('f"', '"')
    assert len(get_parameters(util.write_error)) == 4
    assert "util.write_error(" in inspect.getsource(Worker.handle_error)


def test_redis_py_has_the_slot_map_and_the_pool_hook():
    expected = {"startup_nodes", "from_url", "dynamic_startup_nodes", "connection_pool_class"}
    assert expected <= set(get_parameters(NodesManager))
    assert {"get_node", "get_node_from_slot", "get_nodes_by_server_type", "initialize"} <= vars(NodesManager).keys()
    assert get_parameters(ConnectionPool.ensure_connection) == ["self", "connection"]
