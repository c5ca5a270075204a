"""A Redis that the user brings works, or is refused at the start with the cause."""

from concurrent.futures import ThreadPoolExecutor

import pytest

import tabq
from tests.support.harness import Redis, Service, get_startup_error, wait_until
from tests.support.replies import STEP


@pytest.fixture(scope="module")
def replicated(tmp_path_factory):
    directory = tmp_path_factory.mktemp("replicated")
    with (
        Redis(directory / "primary", "--repl-diskless-sync-delay", 0) as primary,
        Redis(directory / "replica", "--replicaof", "127.0.0.1", primary.port) as replica,
    ):
        wait_until(lambda: replica.client.info()["master_link_status"] == "up")
        yield primary, replica


def create_user_url(server, name, rules):
    server.client.execute_command("ACL", "SETUSER", name, "on", ">password", *rules.split())
    return f"redis://{name}:password@127.0.0.1:{server.port}"


def test_the_documented_user_and_the_usual_url_options_work(replicated, name, tmp_path):
    primary, _ = replicated
    rules = "~tabq:* +@all -@admin -@dangerous -client -command +info"  # so no ROLE, CONFIG or KEYS
    url = create_user_url(primary, name, rules) + "?max_connections=2&decode_responses=True&protocol=3"
    with Service(tmp_path, url, workers=1) as service, ThreadPoolExecutor(8) as pool:
        client = tabq.Client(service.url, retry_seconds=0)
        agents = [client.create_agent(f"{name}:{n}", 2, alpha=1, remember=True) for n in range(8)]
        assert set(pool.map(lambda agent: [agent.step(**STEP) for _ in range(10)][-1].steps, agents)) == {10}
        assert sum(each["user"] == name for each in primary.client.client_list()) <= 2
        agents[0].plan()
        assert agents[0].fork(f"{name}:copy").q("A") == [0.5, 0]
        assert len(client.delete_agents(name)) == 9
    assert primary.client.info("commandstats")["cmdstat_wait"]["calls"] > 80


@pytest.mark.parametrize(
    ("rules", "named"),
    [("~* +@all -info", "info"), ("~* +@all -wait", "wait"), ("~* +@all -evalsha", "evalsha"), ("~app:* +@all", "key")],
)
def test_a_user_who_lacks_a_permission_is_rejected(replicated, name, rules, named):
    assert named in get_startup_error("--redis-url", create_user_url(replicated[0], name, rules)).lower()


def test_a_replica_a_mistaken_cluster_and_an_unknown_option_are_rejected(replicated):
    primary, replica = replicated
    assert "read-only replica" in get_startup_error("--redis-url", replica.url)
    assert "take +cluster out" in get_startup_error("--redis-url", primary.url.replace("redis:", "redis+cluster:"))
    assert "pool_size" in get_startup_error("--redis-url", primary.url + "?pool_size=10")


def test_a_sentinel_is_rejected(tmp_path):
    sentinel = Redis(tmp_path)
    (tmp_path / "sentinel.conf").write_text(f"bind 127.0.0.1\nport {sentinel.port}\n")
    sentinel.command[1:] = [str(tmp_path / "sentinel.conf"), "--sentinel"]
    with sentinel:
        assert "Sentinel" in get_startup_error("--redis-url", sentinel.url)


def test_the_log_says_what_a_crash_can_lose(tmp_path):
    with Redis(tmp_path / "redis", "--appendfsync", "everysec") as store, Service(tmp_path, store.url) as service:
        assert "appendfsync everysec, so a crash of its machine can lose" in service.log.read_text()
