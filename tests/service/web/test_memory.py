"""One worker's memory, under a cap, with the largest requests that the limits allow. It needs Linux."""

import json
import resource
import select
import socket
from contextlib import ExitStack

import pytest
import requests

import tabq
from tests.support.harness import Service, wait_until
from tests.support.large_requests import MIB, build_largest_requests, read_peak_memory, send_concurrently
from tests.support.replies import STEP, assert_problem

pytestmark = pytest.mark.skipif(not hasattr(resource, "prlimit"), reason="needs Linux")

BOUND = 3072 * MIB  # docs/reference/limits.md


@pytest.fixture(scope="module")
def capped(store, tmp_path_factory):
    with Service(tmp_path_factory.mktemp("capped"), store.url, workers=1) as service:
        [service.worker] = service.list_worker_pids()
        resource.prlimit(service.worker, resource.RLIMIT_DATA, (BOUND, BOUND))
        yield service
        assert service.list_worker_pids() == [service.worker]
    assert "Traceback" not in service.log.read_text()


def test_a_small_request_for_huge_replies_is_rejected_before_any_work(capped, name):
    tabq.Client(capped.url).create_agent(name, 10_000)
    before, calls = read_peak_memory(capped.worker), [{"agent": name, "act": {"state": 0}}] * 10_000
    assert_problem(requests.post(capped.url + "/v1/calls", json={"calls": calls}, timeout=10), 413, "2,000,000")
    assert read_peak_memory(capped.worker) < before + 64 * MIB


def test_what_refused_calls_held_does_not_accumulate(capped, preset_agent):
    body = json.dumps({"calls": [{"agent": preset_agent.id, "step": STEP | {"state": "x" * 15 * MIB}}]})
    before = read_peak_memory(capped.worker)
    for _ in range(25):  # which would leave 700 MiB
        assert requests.post(capped.url + "/v1/calls", body).json()["results"][0]["error"]["status"] == 422
    assert read_peak_memory(capped.worker) < before + 400 * MIB


def test_the_largest_requests_of_every_kind_at_once_stay_within_the_bound(capped, name):
    client = tabq.Client(capped.url)
    kinds = build_largest_requests(client, name)
    chosen = [*kinds.values(), *[kinds["16 MiB of empty lists"]] * 3, *[kinds["a step with the longest trace"]] * 20]
    assert send_concurrently(capped.url, chosen) < len(chosen) / 2
    assert read_peak_memory(capped.worker) < BOUND / 2  # the rest is for the kinds that were not filled
    client.delete_agents(name)


def test_uploads_past_the_transit_limit_get_503_and_delay_no_small_call(capped, name):
    agent = tabq.Client(capped.url, retry_seconds=0).create_agent(name, 2)
    request_head = f"POST /v1/calls HTTP/1.1\r\nHost: localhost\r\nContent-Length: {16 * MIB}\r\n\r\n".encode()
    with ExitStack() as stack:
        uploads = [stack.enter_context(socket.create_connection(("127.0.0.1", capped.port), 20)) for _ in range(9)]
        for upload in uploads:
            upload.sendall(request_head + b" " * (15 * MIB))
        assert agent.step(**STEP).steps == 1
        [refused] = select.select(uploads, [], [], 20)[0]
        assert refused.recv(12).endswith(b"503")
    wait_until(lambda: requests.post(capped.url + "/v1/calls", b'{"calls": []}' + b" " * (15 * MIB)).ok)


def test_callers_that_never_read_their_replies_block_no_other_caller(capped, name):
    agent = tabq.Client(capped.url, retry_seconds=0).create_agent(name, 10_000, initial_q=1 / 3)
    agent.learn(STEP | {"state": state} for state in range(50))
    with ExitStack() as stack:
        for _ in range(6):
            idle = stack.enter_context(socket.create_connection(("127.0.0.1", capped.port), 20))
            idle.sendall(f"GET /v1/agents/{name}/table HTTP/1.1\r\nHost: localhost\r\n\r\n".encode())
            assert idle.recv(12).endswith(b"200")
        assert agent.learn([STEP]).steps == 51


def test_a_download_that_stalls_times_out(store, tmp_path, client, name):
    client.create_agent(name, 10_000, initial_q=1 / 3).learn(STEP | {"state": state} for state in range(50))
    with (
        Service(tmp_path, store.url, "--upload-seconds", 0.2, workers=1) as service,
        requests.get(f"{service.url}/v1/agents/{name}/export", stream=True) as response,
    ):
        wait_until(lambda: not store.client.hexists(f"tabq:{{{name}}}:agent", "snapshots"))
        with pytest.raises(requests.exceptions.ChunkedEncodingError):
            response.content  # noqa: B018
    assert "Traceback" not in service.log.read_text()


def test_a_calls_request_over_many_wide_agents_is_rejected_even_if_it_touches_no_row(capped, name):
    client = tabq.Client(capped.url)
    agents = [client.create_agent(f"{name}:{n}", 10_000, labels={"n": n}) for n in range(201)]
    calls = [{"agent": agent.id, "step": STEP | {"action": -1}} for agent in agents]
    assert_problem(requests.post(capped.url + "/v1/calls", json={"calls": calls}, timeout=10), 413, "2,000,000")
    client.delete_agents(name)
