"""Requests that exceed a limit, are truncated, or stall."""

import json
import socket
import sys

import pytest
import requests

import tabq
from tests.support.harness import Service
from tests.support.large_requests import read_peak_memory
from tests.support.replies import STEP, assert_problem

MIB = 2**20


@pytest.fixture(scope="module")
def strict(store, tmp_path_factory):
    options = ["--max-states", 3, "--upload-seconds", 2, "--max-import-bytes", MIB, "--max-plan-outcomes", 2]
    with Service(tmp_path_factory.mktemp("strict"), store.url, *options, workers=1) as service:
        yield service


def upload(service, path, request_head, body):
    connection = socket.create_connection(("127.0.0.1", service.port), timeout=20)
    connection.sendall(f"POST {path} HTTP/1.1\r\nHost: localhost\r\n{request_head}\r\n\r\n".encode() + body)
    return connection


def test_a_declared_length_is_rejected_before_the_body_is_sent(service, preset_agent):
    with upload(service, f"/v1/agents/{preset_agent.id}/step", f"Content-Length: {16 * MIB + 1}", b"") as connection:
        assert connection.recv(1000).startswith(b"HTTP/1.1 413")


@pytest.mark.parametrize("chunked", [False, True])
def test_an_oversized_body_is_rejected_and_not_cut(preset_agent, post, chunked):
    chunks = [json.dumps(STEP).encode(), *[b" " * MIB] * 16]
    assert_problem(post(preset_agent, "step", iter(chunks) if chunked else b"".join(chunks)), 413, "16 MiB")
    assert post(preset_agent, "step", iter(chunks[:-1])).json()["steps"] == 1


@pytest.mark.parametrize("request_head", ["Content-Length: 500", "Transfer-Encoding: chunked"])
def test_a_body_that_was_truncated_is_rejected(service, preset_agent, request_head):
    body = json.dumps(STEP).encode()
    body = b"%x\r\n%b\r\n" % (len(body), body) if "chunked" in request_head else body
    with upload(service, f"/v1/agents/{preset_agent.id}/step", request_head, body) as connection:
        connection.shutdown(socket.SHUT_WR)
        assert b"cut short" in connection.makefile("rb").read()
    assert preset_agent.info().steps == 0


def test_stalled_uploads_delay_nobody_and_time_out(strict, name):
    agent = tabq.Client(strict.url).create_agent(name, 2)
    stalled = [upload(strict, f"/v1/agents/{name}/step", "Content-Length: 99", b"{") for _ in range(100)]
    assert agent.step(**STEP).steps == 1
    with pytest.raises(BlockingIOError):  # so that step did not have to wait for a time-out
        stalled[-1].setblocking(False)
        stalled[-1].recv(1)
    for connection in stalled:
        with connection:
            connection.settimeout(20)
            assert connection.makefile("rb").read().startswith(b"HTTP/1.1 408")


def test_limits_on_counts(preset_agent, new_agent, post, http):
    assert_problem(post(preset_agent, "transitions", {"transitions": [STEP] * 10_001}), 413, "10,000")
    assert_problem(http("POST", "/v1/calls", {"calls": [{}] * 10_001}), 413, "10,000")
    wide = new_agent(10_000)
    spread = [STEP | {"state": state} for state in range(201)]
    assert_problem(post(wide, "transitions", {"transitions": spread}), 413, "2,000,000")
    assert_problem(
        http("POST", "/v1/calls", {"calls": [{"agent": wide.id, "step": t} for t in spread]}), 413, "2,000,000"
    )
    assert_problem(post(preset_agent, "step", STEP, key="k" * 256), 422, "255")
    assert (preset_agent.info().steps, wide.info().steps) == (0, 0)


def test_the_servers_own_limits(strict, name, client, tmp_path):
    limited = tabq.Client(strict.url)
    agent = limited.create_agent(name, 2, remember=True)
    agent.learn(STEP | {"state": state} for state in range(3))
    for write in (lambda: agent.step(**STEP), lambda: agent.set_q({0: [1, 1], 9: [1, 1]})):
        with pytest.raises(tabq.InvalidRequest, match="limit of 3 states"):
            write()
    assert agent.step(0, 0, 0, "B").steps == 4
    with pytest.raises(tabq.InvalidRequest, match="max-plan-outcomes"):
        agent.plan()
    client.agent(name).step(**STEP)
    with pytest.raises(tabq.InvalidRequest, match="limit of 3"):
        agent.fork(name + "2")
    assert_problem(requests.post(f"{strict.url}/v1/agents/{name}3/import", b" " * (MIB + 1)), 413, "1 MiB")


def generate_hostile_bodies():
    fields = b",".join(b'"%d":0' % n for n in range(1_300_000))
    step = b'{"action":0,"reward":0,"terminated":true,'
    yield "step", step + b'"state":' + b"[" * 100_000
    yield "step", step + b'"state":[' + b"0.5," * 4_000_000 + b"0]}"
    yield "step", step + b'"state":[' + b"[]," * 5_000_000 + b"0]}"
    yield "step", step + b'"state":[' + b"0," * 8_000_000 + b"1" * 30 + b"]}"
    yield "step", step + b'"state":0,"mask":[' + b"1," * 8_000_000 + b"1]}"
    yield "step", step + b'"state":' + b"9" * 15_000_000 + b"}"
    yield "step", step + b'"state":0,' + fields + b"}"
    yield "transitions", b'{"transitions":[' + b"{}," * 5_000_000 + b"{}]}"


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_hostile_bodies_are_rejected_under_a_cap_on_memory_and_time(store, tmp_path, name):
    with Service(tmp_path, store.url, workers=1) as service:
        tabq.Client(service.url).create_agent(name, 2)
        [pid] = service.list_worker_pids()
        idle_bytes = read_peak_memory(pid)
        for route, body in generate_hostile_bodies():
            response = requests.post(f"{service.url}/v1/agents/{name}/{route}", body, timeout=10)
            assert response.status_code in (400, 413, 422)
            assert len(response.content) < 1000
        assert read_peak_memory(pid) - idle_bytes < 470 * MIB


def test_every_error_is_a_problem(http, service):
    assert_problem(http("GET", "/v1/nothing"), 404, "/v1/nothing")
    assert_problem(response := http("GET", "/v1/calls"), 405)
    assert "POST" in response.headers["Allow"]
    assert response.json()["request_id"] == response.headers["X-Request-Id"]
    assert_problem(http("POST", "/v1/calls", b"\xff"), 400)
    assert_problem(http("POST", "/v1/calls", []), 422, "body")
    assert_problem(http("GET", "/" + "x" * 9000), 414)
