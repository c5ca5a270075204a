"""`tabq-server` and its private Redis."""

import os
import signal
import subprocess

import pytest
import redis
import requests

import tabq
from tests.support.harness import (
    Redis,
    Service,
    create_self_signed_certificate,
    find_free_port,
    get_startup_error,
    wait_until,
)
from tests.support.replies import STEP

HALVING = {"kind": "exponential", "start": 1, "end": 0, "factor": 0.5, "per": "episode"}


def kill_with_supervisor(service):
    supervisor = subprocess.run(
        ["ps", "-o", "ppid=", "-p", str(service.read_redis_pid())], capture_output=True, text=True
    )
    os.kill(int(supervisor.stdout), signal.SIGKILL)
    service.stop(signal.SIGKILL)


def kill_with_redis(service):
    os.kill(service.read_redis_pid(), signal.SIGKILL)
    service.stop(signal.SIGKILL)


def kill_master_only(service):
    service.process.kill()
    service.process.wait()


def test_every_acknowledged_update_survives_each_way_of_stopping(tmp_path):
    with Service(tmp_path / ("deep" * 20), workers=1) as service:  # too deep for a socket's path
        agent = tabq.Client(service.url).create_agent("a", 2, epsilon=HALVING)
        for episodes, stop in enumerate([kill_master_only, kill_with_supervisor, kill_with_redis], 1):
            agent.step(**STEP, terminated=True)
            stop(service)
            service.start()
            assert (agent.info().steps, agent.act("A").epsilon) == (episodes, 0.5**episodes)
        assert service.stop(signal.SIGINT) == 0
        assert not service.is_redis_running()
    assert "Traceback" not in service.log.read_text()


def test_a_private_redis_is_durable_private_locked_and_started_again(tmp_path_factory):
    with Service(tmp_path_factory.mktemp("s"), workers=1) as service:
        agent = tabq.Client(service.url).create_agent("a", 2)
        agent.step(**STEP)
        first = service.read_redis_pid()
        os.kill(first, signal.SIGKILL)
        assert agent.step(**STEP).steps == 2
        assert service.read_redis_pid() != first
        with redis.Redis(unix_socket_path=str(service.data_dir / "redis.sock")) as direct:
            assert direct.config_get("appendfsync", "port") == {"appendfsync": "always", "port": "0"}
        assert "another tabq-server is using" in get_startup_error("--data-dir", service.data_dir)
        service.stop(signal.SIGKILL)
        wait_until(lambda: not service.is_redis_running())


def test_what_cannot_start_says_why(tmp_path):
    assert "install" in get_startup_error("--data-dir", tmp_path, PATH="/nonexistent")
    assert "--token" in get_startup_error("--host", "0.0.0.0")
    assert "different --token" in get_startup_error("--read-token", "r")
    assert "different --token" in get_startup_error("--read-token", "r", "--token", "r")
    assert "--workers" in get_startup_error(TABQ_WORKERS="0")
    (tmp_path / "written-by").write_text("Another")
    assert "written by Another" in get_startup_error("--data-dir", tmp_path)


def test_a_redis_that_may_evict_is_rejected(tmp_path):
    with Redis(tmp_path, "--maxmemory", "50mb", "--maxmemory-policy", "volatile-lru") as store:
        assert "maxmemory-policy" in get_startup_error("--redis-url", store.url)


@pytest.mark.parametrize("url", ["redis://:hunter2/x@127.0.0.1:1", "redis://:1/hunter2@127.0.0.1:1", "hunter2://"])
def test_a_bad_url_is_not_quoted(url):
    message = get_startup_error("--redis-url", url)
    assert "percent-encode" in message
    assert "hunter2" not in message


def test_tls_and_passwords_work_and_reach_no_log(tmp_path):
    (key, certificate), port = create_self_signed_certificate(tmp_path), find_free_port()
    tls = ["--tls-port", port, "--tls-cert-file", certificate, "--tls-key-file", key, "--tls-auth-clients", "no"]
    with Redis(tmp_path / "redis", *tls, "--requirepass", "hunter2/@") as store:
        url = f"rediss://:hunter2%2F%40@127.0.0.1:{port}?ssl_ca_certs={certificate}"
        texts = [get_startup_error("--redis-url", url.replace("%40", ""))]
        with Service(tmp_path, url, "--log-level", "debug", workers=1) as service:
            assert tabq.Client(service.url).create_agent("a", 2).step(**STEP).steps == 1
            store.stop()
            down = requests.get(service.url + "/healthz")
            texts += [down.text, service.log.read_text()]
    assert "password" in texts[0]
    assert down.json()["request_id"] in texts[2]
    assert "hunter2" not in "".join(texts)
