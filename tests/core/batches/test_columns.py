"""Transitions as columns: JSON over HTTP, lists, arrays, DataFrames, and the client's packed form."""

import base64
import random

import numpy as np
import orjson
import pandas as pd
import pytest
from pytest import approx

import tabq
from tabq_core.batches.columns import check_records
from tabq_core.batches.packing import pack_batch
from tabq_core.batches.state_keys import encode_scalar_keys
from tabq_core.schema.states import encode_state_key
from tabq_core.tables import learning
from tests.support import input_paths
from tests.support.reference import generate_random_walk, get_learned_rows, make_transition, run_reference_loop
from tests.support.replies import STEP, assert_problem

make = input_paths.make


def ragged(source, log):
    """Gives some of the transitions each optional field, and takes `next_state` from some that terminate."""
    for each in log:
        extras = {"duration": source.uniform(0.1, 3), "next_mask": [1, source.randrange(2), source.randrange(2)]}
        extras["mask"] = [int(at == each["action"] or source.random() < 0.5) for at in range(3)]
        each.update({field: value for field, value in extras.items() if source.random() < 0.4})
        if each["terminated"] and source.random() < 0.5:
            del each["next_state"]
    return log


@pytest.mark.parametrize(
    "spell", [int, lambda n: n / 4, lambda n: f"é{n}", lambda n: (n % 3, n), lambda n: [n, str(n), (n, 0.5)][n % 3]]
)
def test_columns_of_every_kind_equal_a_reference_loop(make, spell):
    source, alpha = random.Random(0), {"kind": "power", "start": 1, "end": 0, "exponent": 0.7, "per": "visit"}
    log = ragged(source, generate_random_walk(source, 300, name=spell))
    for name, give in input_paths.get_input_paths(make()).items():
        if name not in ("step", "calls"):
            give(agent := make(3, alpha=alpha), log)
            assert get_learned_rows(agent) == run_reference_loop(log, 3, alpha), name


def test_arrays_of_any_type_and_layout(make):
    source = np.random.default_rng(0)
    path = source.integers(-128, 128, (401, 2)).astype("i1")
    columns = {
        "state": np.asfortranarray(path[:-1] // 64),
        "next_state": (path[1:] // 64).astype("f4"),
        "action": source.integers(0, 3, 800).astype("u8")[::2],
        "reward": source.random(400).astype(">f4"),
        "terminated": (source.random(400) < 0.1).astype("f2"),
        "next_mask": np.broadcast_to([True, False, True], (400, 3)),
    }
    log = [dict(zip(columns, values)) for values in zip(*(column.tolist() for column in columns.values()))]
    log = [each | {field: tuple(map(int, each[field])) for field in ("state", "next_state")} for each in log]
    (agent := make(3, alpha=0.5)).learn(columns)
    assert get_learned_rows(agent) == run_reference_loop(log, 3, 0.5)


@pytest.mark.parametrize(
    "states", [np.array([-128, 127], "i1"), np.array([2**64 - 1, 0], "u8"), np.array([-(2**63), 2**63 - 1])]
)
def test_integer_states_at_the_ends_of_their_type(make, states):
    (agent := make(1, alpha=1)).learn({"state": states, "action": [0, 0], "reward": [1, 2], "terminated": [1, 1]})
    assert agent.table() == dict(zip(states.tolist(), [[1], [2]]))


def test_a_frame_whose_empty_cells_rounded_its_states_is_refused(make):
    agent, log = make(alpha=1), [make_transition(0, 0, 1, 2**60 + 1), make_transition(2**60 + 1, 0, 1)]
    with pytest.raises(tabq.InvalidRequest, match=r"next_state.*Int64"):
        agent.learn(pd.DataFrame(log))
    agent.learn(pd.DataFrame(log).assign(next_state=pd.array([2**60 + 1, None], "Int64")).iloc[::-1])
    assert agent.q(0) == [1.99, 0]


@pytest.mark.parametrize("nothing", [[], iter([]), {"state": [], "action": [], "reward": []}], ids=type)
def test_nothing_is_a_batch_too(make, nothing):
    assert make().learn(nothing).applied == 0


@pytest.mark.parametrize(
    "bad",
    [
        {"state": None},
        {"action": 5},
        {"reward": None},
        {"reward": 1.7e308},
        {"next_state": None},
        {"truncated": "yes"},
        {"mask": [1]},
        {"next_mask": [0, 0]},
        {"duration": -1.0},
        {"weight": 0.0},
    ],
    ids=str,
)
def test_an_error_names_the_column_and_the_first_index(make, bad):
    agent, log = make(), [STEP | {"reward": 1e308}, STEP, STEP | bad, STEP | bad]
    for name, give in input_paths.get_input_paths(agent).items():
        if name in ("lists", "arrays", "frame", "json columns"):
            with pytest.raises(tabq.InvalidRequest, match=rf"^columns\.{next(iter(bad))}\[2\]: "):
                give(agent, log)
    assert (agent.info().steps, agent.table(), agent.history()) == (0, {}, [])


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"reward": [1]}, "columns.reward: has 1 value"),
        ({"done": [0, 0]}, "columns.done: unknown field; send `terminated`"),
        ({"action": None}, "columns.action: required"),
        ({"reward": {"a": 1, "b": 2}}, "columns.reward"),
    ],
)
def test_columns_that_do_not_make_a_batch(preset_agent, post, change, words):
    columns = input_paths.to_columns([STEP, STEP]) | change
    assert_problem(post(preset_agent, "transitions", {"columns": columns}), 422, words)
    with pytest.raises(tabq.InvalidRequest, match=words):
        preset_agent.learn(columns)


def test_a_request_holds_200_000_and_the_client_splits_more(new_agent, post):
    def columns(count):
        return {"state": np.arange(count) % 2, "action": np.zeros(count, int), "reward": np.arange(count)} | {
            "terminated": np.ones(count, int)
        }

    def sent(count):
        return post(agent, "transitions", orjson.dumps({"columns": columns(count)}, option=orjson.OPT_SERIALIZE_NUMPY))

    agent = new_agent(alpha=1)
    assert_problem(sent(200_001), 413, "200,000")
    assert sent(200_000).json()["steps"] == 200_000
    result = agent.learn(columns(450_000))
    assert (result.applied, result.steps) == (450_000, 650_000)
    assert {row.state: row.q for row in result.rows} == {0: [449_998, 0], 1: [449_999, 0]}


def test_rows_come_with_the_policys_probabilities(new_agent, post, http):
    agent = new_agent(3, alpha=1, epsilon=0.3)
    log = [make_transition("A", 1, 1), make_transition("tie", 0, -1), make_transition("masked", 2, -1, mask=[0, 1, 1])]
    expected = {"A": approx([0.1, 0.8, 0.1]), "tie": approx([0.1, 0.45, 0.45]), "masked": approx([0, 0.85, 0.15])}
    for response in (
        post(agent, "transitions", {"columns": input_paths.to_columns(log), "probabilities": True}),
        http("GET", f"/v1/agents/{agent.id}/table?probabilities=true"),
        post(agent, "rows", {"states": list(expected), "probabilities": True}),
    ):
        assert {row["state"]: row["probabilities"] for row in response.json()["rows"]} == expected
    assert "probabilities" not in post(agent, "transitions", {"columns": input_paths.to_columns(log)}).json()["rows"][0]


def encode_base64(values, kind="i1"):
    return base64.b64encode(np.array(values, kind).tobytes()).decode()


BAD_MOVES = {
    "action": [[0, 2], [0, -1], [0], [0, 0, 0]],
    "next_action": [[0, 2], [0, -2], [-1, 0]],
    "mask": [[0, 1], [-2, 0]],
    "next_mask": [[1, 0], [-2, 0]],
    "stream": [[0, 1], [-1, 0]],
    "terminated": [[1, 0]],
    "colour": [[0, 0]],
}
BAD_PACKINGS = [
    *(
        {"rows": encode_base64(rows, kind)}
        for rows in ([0, 1, 0, 2], [0, 1, -1, 1], [0, 1, 0])
        for kind in ("i1", "i4")
    ),
    *({"masks": encode_base64(mask)} for mask in ([], [1], [1, 2], [0, 0], [0, 1])),
    *({"count": count} for count in (0, 1, 3, -1, 2.5, "2", None, 10**12)),
    *(
        {field: value}
        for field in ("states", "streams", "rows", "masks", "transitions")
        for value in (None, 7, "?", [None])
    ),
    {"states": ["A"]},
    {"streams": []},
    {"streams": ["x" * 600]},
    *({"transitions": {name: encode_base64(values)}} for name, cases in BAD_MOVES.items() for values in cases),
    *(
        {"transitions": {name: encode_base64([1, value], "f8")}}
        for name in ("reward", "duration", "weight")
        for value in (np.nan, np.inf)
    ),
]


def test_a_bad_packed_body_is_refused_before_the_kernel(new_agent, post):
    agent = new_agent(algorithm="sarsa", trace=0.5)
    log = [STEP | {"mask": [1, 1], "next_mask": [1, 1], "next_action": 1}] * 2
    good = orjson.loads(orjson.dumps(pack_batch(agent._spec, check_records(agent._spec, log))))
    for bad in BAD_PACKINGS:
        print(bad)
        transitions = (
            {"transitions": good["transitions"] | bad["transitions"]} if type(bad.get("transitions")) is dict else {}
        )
        assert_problem(post(agent, "transitions", {"packed": good | bad | transitions}), 422)
    assert_problem(post(agent, "transitions", {"packed": good | {"fingerprint": "another"}}), 409, "other actions")
    assert post(agent, "transitions", {"packed": good}).json()["steps"] == 2


@pytest.mark.parametrize("states", [[0, -(2**63), 2**64 - 1], ["", "1", 1, 'a",\n  "b', "1.5e3", "null", "é\x7f\0😀"]])
def test_scalar_keys_equal_those_of_single_states(states):
    assert encode_scalar_keys(states) == list(map(encode_state_key, states))


@pytest.mark.parametrize("state", [2**64, "\ud800", "x" * 2**14, None], ids=lambda state: ascii(state)[:9])
def test_an_invalid_scalar_state_is_located(state):
    with pytest.raises(tabq.InvalidRequest, match=r"^columns\.next_state\[1\]: "):
        tabq.Learner(1).learn({"state": [0, 1], "action": [0, 0], "reward": [0, 0], "next_state": [1, state]})


def test_object_states_share_a_row_only_if_their_keys_are_equal():
    states = [{"a": 1, "b": None}, {"b": None, "a": 1.0}, {"a": 1, "b": None}, {"a": [1], "b": None}]
    columns = {"state": states, "action": [0] * 4, "reward": [8] * 4, "terminated": [True] * 4}
    (agent := tabq.Learner(1, alpha=0.5)).learn(columns)
    assert (agent.q(states[0]), agent.q(states[3])) == ([7], [4])
    for invalid in float("nan"), lambda: 0:
        with pytest.raises(tabq.InvalidRequest, match=r"^columns\.state\[3\]: "):
            agent.learn(columns | {"state": [*states[:3], {"a": 1, "b": invalid}]})


@pytest.mark.parametrize(("field", "value"), [("reward", True), ("reward", 10**400), ("action", 2**70)])
def test_an_invalid_value_among_integers_is_located(field, value):
    columns = {name: [0, 0] for name in ("state", "action", "reward", "next_state")}
    with pytest.raises(tabq.InvalidRequest, match=rf"^columns\.{field}\[1\]: "):
        tabq.Learner(1).learn(columns | {field: [0, value]})


@pytest.mark.parametrize("index", [0, 511, 512, 1100])
def test_packing_keeps_one_value_that_differs_from_the_default(index):
    log = [{"state": 0, "action": 0, "reward": 0.0, "next_state": 0}] * 1101
    log[index] = log[index] | {"reward": -0.0, "truncated": True}
    spec = tabq.Learner(1)._spec
    assert list(pack_batch(spec, check_records(spec, log))["transitions"]) == ["reward", "ends"]


def test_an_error_in_a_matrix_shows_its_row_as_a_list():
    columns = {"state": np.eye(2), "action": [0, 0], "reward": [0, 0], "next_state": np.eye(2, 3)}
    with pytest.raises(tabq.InvalidRequest, match=r"^columns\.next_mask\[1\]: .*\(got \[1, 2\]\)"):
        tabq.Learner(2).learn(columns | {"next_mask": np.array([[1, 1], [1, 2]])})


@pytest.mark.parametrize(
    "settings",
    [{}, {"beta": 0.02, "epsilon": {"kind": "power", "start": 1, "end": 0, "exponent": 0.7, "per": "visit"}}],
)
@pytest.mark.parametrize(
    "change",
    [
        {},
        {"duration": 2},
        {"weight": 3},
        {"reward": 1e290},
        {"mask": [1, 0, 0], "action": 0},
        {"next_mask": [0, 0, 1], "terminated": False},
        {"counterfactuals": [{"action": 1, "reward": 5}], "action": 0},
    ],
    ids=str,
)
def test_the_fast_path_gives_the_same_bits_as_the_general_update(settings, change, monkeypatch):
    monkeypatch.setattr(learning, "SLICE_WORK", 3 * 301)  # a slice ends just after a counterfactual
    log = generate_random_walk(random.Random(0), 1000)
    log[300] |= change
    fast, general = (tabq.Learner(3, **settings) for _ in range(2))
    for batch in log[:600], log[600:]:
        fast.learn(batch)
        general.learn(batch, explain=True)
    assert list(fast.rows()) == list(general.rows())
    assert fast._own.get_counters() | {"time": 0} == general._own.get_counters() | {"time": 0}
    assert [point | {"time": 0} for point in fast.history()] == [point | {"time": 0} for point in general.history()]
