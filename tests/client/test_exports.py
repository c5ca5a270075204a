"""Writing an export's chunks to a file, however they are split and retried."""

import io

import pytest

import tabq
from tabq.data import exports


@pytest.fixture
def export():
    learner, file = tabq.Learner(2, alpha=0.5, remember=True), io.BytesIO()
    learner.step("a", 0, 2, "b")
    learner.step("b", 1, 4, terminated=True)
    learner.export(file)
    return file.getvalue()


@pytest.mark.parametrize("chunk_size", [1, 50])
def test_a_csv_needs_no_chunk_after_the_rows(export, chunk_size):
    chunks, file = (export[start : start + chunk_size] for start in range(0, len(export), chunk_size)), io.BytesIO()
    exports.export_agent(lambda sink: sink(chunks), file, "csv", masked=True)
    assert file.getvalue().splitlines()[1:] == [b'"a",1.0,0.0,1,0,0', b'"b",0.0,2.0,0,1,1']
    assert b"".join(chunks).count(b"reward_sum") == 2


def test_a_retry_overwrites_the_first_attempt(export, tmp_path):
    def read_twice(sink):
        sink(iter([b"x" * 2 * len(export)]))
        sink(iter([export]))

    exports.export_agent(read_twice, tmp_path / "agent.jsonl", None, masked=True)
    assert (tmp_path / "agent.jsonl").read_bytes() == export


def test_a_pull_retries_a_stream_that_ends_early(client, name, export, monkeypatch):
    agent, bodies = client.push(name, tabq.load(io.BytesIO(export))), [export, export[:-1], export[:-60]]
    monkeypatch.setattr(agent._transport, "request_once", lambda *_, sink: sink(iter([bodies.pop()])))
    assert agent.pull().table() == {"a": [1, 0], "b": [0, 2]}
    assert bodies == []
