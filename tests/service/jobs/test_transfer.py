"""Export, import and fork."""

import csv
import json
import random
import socket
import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pytest

import tabq
from tests.support.harness import wait_until
from tests.support.reference import generate_random_walk
from tests.support.replies import assert_problem


def export_lines(agent, tmp_path):
    agent.export(path := tmp_path / "agent.jsonl")
    return path.read_bytes().splitlines(keepends=True)


@pytest.mark.parametrize(
    "settings",
    [{"remember": True}, {"algorithm": "double_q"}, {"tried_only": True, "remember": True, "initial_q": [1, 2, 3]}],
)
def test_a_copy_is_whole_and_continues_learning_identically(new_agent, client, tmp_path, settings):
    agent = new_agent(3, **settings)
    log = generate_random_walk(random.Random(0), 3000, 1500, name=lambda n: [n, (n, "é\n"), 2**63 + n][n % 3])
    agent.learn(each | {"next_mask": [1, n % 2, 1], "duration": 1 + n % 2 / 3} for n, each in enumerate(log))
    agent.set_q({"preset": [0.1, -0.0, 1e-300]})
    if settings.get("remember"):
        agent.plan()
    original = export_lines(agent, tmp_path)
    copies = [client.import_agent(agent.id + "-imported", tmp_path / "agent.jsonl"), agent.fork(agent.id + "-forked")]
    for copy in copies:
        assert sorted(export_lines(copy, tmp_path)) == sorted(original)
        assert (replace(copy.info(), id=agent.id), copy.history()) == (agent.info(), agent.history())
    for each in (agent, *copies):
        each.learn(log[:500])
        if settings.get("remember"):
            each.plan()
    assert copies[0].table() == copies[1].table() == agent.table()


def test_exports_and_forks_during_learning_are_of_one_moment(new_agent, client, store, tmp_path):
    agent, done = new_agent(3, remember=True), threading.Event()
    agent.learn(generate_random_walk(random.Random(0), 20_000, 8000))

    def write():
        source = random.Random(1)
        while not done.is_set():
            agent.learn(generate_random_walk(source, 100, 12_000))

    with ThreadPoolExecutor(2) as pool:
        writing = pool.submit(write)
        try:
            forking = pool.submit(agent.fork, agent.id + "-fork")
            exports = [export_lines(agent, tmp_path)]
            copy = forking.result()
        finally:
            done.set()
        writing.result()
    for lines in [*exports, export_lines(copy, tmp_path)]:
        request_head, *records = map(json.loads, lines)
        visits, counts = sum(sum(r.get("visits", ())) for r in records), sum(r.get("count", 0) for r in records)
        assert visits == counts == request_head["counters"]["steps"] < agent.info().steps
    assert not store.client.exists(f"tabq:{{{agent.id}}}:undo")


@pytest.mark.parametrize(
    ("damage", "expected_text"),
    [
        (lambda lines: lines[:-1], "cut short"),
        (lambda lines: lines[:5], "cut short"),
        (lambda lines: [*lines[:5], lines[5][:20]], "cut short"),
        (lambda lines: [lines[0][:99]], "not a whole tabq export"),
        (lambda lines: [], "not a whole tabq export"),
        (lambda lines: [b"state,q_0\n"], "not a whole tabq export"),
        (lambda lines: [*lines[:2], *lines[1:2], *lines[3:]], "twice"),
        (lambda lines: lines * 2, "already ended"),
        (lambda lines: [lines[0].replace(b'"version":2', b'"version":3'), *lines[1:]], "newer"),
        (lambda lines: [lines[0], lines[1].replace(b'"q":[', b'"q":[1,'), *lines[2:]], "line 2"),
        (lambda lines: [lines[0], lines[1].replace(b'"q":[', b'"q":[NaN,'), *lines[2:]], "line 2"),
    ],
)
def test_a_damaged_file_is_rejected_and_leaves_nothing(new_agent, http, store, name, tmp_path, damage, expected_text):
    agent = new_agent(3, remember=True)
    agent.learn(generate_random_walk(random.Random(0), 100))
    body = b"".join(damage(export_lines(agent, tmp_path)))
    assert_problem(http("POST", f"/v1/agents/{name}-new/import", body), 422, expected_text)
    assert store.client.keys(f"*{name}-new*") == store.client.zrangebylex("tabq:agents", f"[{name}-", f"({name}.") == []


def test_a_file_that_an_editor_saved_again_is_the_same(preset_agent, http, name, tmp_path):
    body = b"\xef\xbb\xbf\r\n" + b"".join(
        line.replace(b"\n", b"\r\n\r\n") for line in export_lines(preset_agent, tmp_path)
    )
    assert http("POST", f"/v1/agents/{name}/import", body.rstrip()).json()["states"] == 2


def test_an_interrupted_import_leaves_no_agent_and_no_lasting_keys(new_agent, service, store, name, tmp_path):
    agent = new_agent(3)
    agent.learn(generate_random_walk(random.Random(0), 20_000, 10_000))
    body = b"".join(export_lines(agent, tmp_path))
    with socket.create_connection(("127.0.0.1", service.port)) as connection:
        request_head = (
            f"POST /v1/agents/{name}-new/import HTTP/1.1\r\nHost: localhost\r\nContent-Length: {len(body)}\r\n\r\n"
        )
        connection.sendall(request_head.encode() + body[:-1000])
        wait_until(lambda: len(store.client.keys(f"*{name}-new*")) == 2)
        assert all(store.client.ttl(key) > 0 for key in store.client.keys(f"*{name}-new*"))  # in case the worker dies
    wait_until(lambda: not store.client.keys(f"*{name}-new*"))


def test_a_copy_never_replaces_an_agent(preset_agent, new_agent, client, tmp_path):
    other = new_agent()
    preset_agent.export(tmp_path / "a")
    for copying in (lambda: preset_agent.fork(other.id), lambda: client.import_agent(other.id, tmp_path / "a")):
        with pytest.raises(tabq.Conflict, match="exists"):
            copying()
    with pytest.raises(tabq.Conflict, match="fixed"):
        preset_agent.fork(other.id + "2", actions=3)
    preset_agent.delete()
    with pytest.raises(tabq.NotFound):
        preset_agent.export(tmp_path / "a")
    assert [path.name for path in tmp_path.iterdir() if path.stat().st_size] == ["a"]


def test_in_a_spreadsheet_text_stays_text(new_agent, tmp_path):
    agent = new_agent(["=cmd()", "go"])
    cells = {"=1+1": '"=1+1"', "@x": '"@x"', "007": '"007"', "SEPT2": '"SEPT2"', "true": '"true"', "café 2": "café 2"}
    cells |= {-3: "-3", (1, 2): "[1,2]", 2**60: f"[{2**60}]"}
    agent.set_q({state: [0.12345678901234566, -1] for state in cells}, visits=0)
    agent.export(tmp_path / "table.csv")
    header, *rows = csv.reader((tmp_path / "table.csv").read_text("utf-8-sig").splitlines())
    assert header == ["state", "q_=cmd()", "q_go", "visits_=cmd()", "visits_go", "best"]
    assert sorted(rows) == sorted(
        [cell, "0.12345678901234566", "-1.0", "0", "0", '"=cmd()"'] for cell in cells.values()
    )
