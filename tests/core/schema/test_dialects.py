"""The JSON dialects of game engines and numerical languages."""

import json
import socket

import pytest
from pytest import approx

from tests.support.replies import STEP, assert_problem


@pytest.mark.parametrize(
    "body",
    [
        {"state": ["A"], "action": [0], "reward": [0.5], "next_state": ["B"], "terminated": [False], "seed": [1]},
        STEP | {"action": 0.0, "seed": 0.0, "mask": [1.0, 0.0], "terminated": 0},
        STEP | {"next_mask": [], "mask": {}, "epsilon": {}, "truncated": []},
        STEP | dict.fromkeys(["terminated", "truncated", "mask", "next_mask", "duration", "greedy", "epsilon", "seed"]),
        b"\xef\xbb\xbf" + json.dumps(STEP).encode(),
    ],
    ids=["R boxes", "Godot's floats", "empty for absent", "null for absent", "a byte-order mark"],
)
def test_each_dialect_learns_the_same(preset_agent, post, body):
    assert post(preset_agent, "step", body).json()["new_q"] == approx(2.12)


def test_a_flag_may_be_a_number(preset_agent, post):
    assert post(preset_agent, "step", STEP | {"terminated": 1}).json()["new_q"] == approx(1.85)


def test_matlab_unboxes_lists_of_one(preset_agent, post, http):
    assert post(preset_agent, "transitions", {"transitions": STEP}).json()["applied"] == 1
    assert (
        http("PATCH", f"/v1/agents/{preset_agent.id}/table", {"rows": {"state": "C", "q": [1, 2]}}).status_code == 200
    )
    reply = http("POST", "/v1/calls", {"calls": {"agent": [preset_agent.id], "step": STEP}}).json()
    assert reply["results"][0]["new_q"] == approx(2.228)


def test_settings_come_in_dialects_too(http, name):
    schedule = {"kind": ["linear"], "start": [1], "end": [0], "over": [10.0], "per": ["step"]}
    sent = {"actions": [3.0], "alpha": [0.5], "epsilon": schedule, "bins": {"low": 0, "high": 1, "count": 2.0}}
    settings = http("PUT", f"/v1/agents/{name}", sent | {"beta": {}}).json()["settings"]
    assert (settings["actions"], settings["alpha"], settings["epsilon"]["over"]) == (3, 0.5, 10)
    assert settings["bins"] == [{"low": 0, "high": 1, "count": 2}]


def test_the_content_type_does_not_matter(preset_agent, post):
    form = {"Content-Type": "application/x-www-form-urlencoded"}
    assert post(preset_agent, "step", json.dumps(STEP), **form).json()["new_q"] == approx(2.12)


def test_a_chunked_body_after_100_continue(preset_agent, service):
    body = json.dumps(STEP).encode()
    with socket.create_connection(("127.0.0.1", service.port), timeout=5) as connection:
        head = "Host: localhost\r\nTransfer-Encoding: chunked\r\nExpect: 100-continue\r\nConnection: close"
        connection.sendall(f"POST /v1/agents/{preset_agent.id}/step HTTP/1.1\r\n{head}\r\n\r\n".encode())
        assert connection.recv(100).startswith(b"HTTP/1.1 100")
        connection.sendall(b"5\r\n%b\r\n%x\r\n%b\r\n0\r\n\r\n" % (body[:5], len(body) - 5, body[5:]))
        assert b'"new_q":2.12' in connection.makefile("rb").read()


def test_a_decimal_comma_is_located(preset_agent, post):
    assert_problem(post(preset_agent, "step", b'{"reward":0,5}'), 400, "line 1 column 13")
