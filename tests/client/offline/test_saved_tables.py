"""Importing a Q-table from CSV, and the errors for a corrupt export."""

import json
import math

import numpy as np
import pandas as pd
import pytest

import tabq

TABLE = {(0, 0): [1.5, 2], (0, 1): [-3, -1]}


@pytest.fixture
def import_table(client, name, tmp_path):
    def import_content(content, file="table.csv", **options):
        (tmp_path / file).write_bytes(content.encode())
        return client.import_agent(name + ":new", tmp_path / file, **options)

    return import_content


@pytest.mark.parametrize(
    ("content", "options"),
    [
        ('state,left,right\n"(0, 0)",1.5,2\n"(0, 1)",-3,-1\n', {}),
        ("\ufeffMy table\r\nState;left;right;best\r\n[0 0];1,5;2;right\r\n[0 1];-3;-1;right\r\n", {}),
        (',left,right\n"(0, 0)",1.5,2\n"(0, 1)",-3,-1\n', {}),
        (",obs,Q_left,Q_right,n\n0,[0 0],1.5,2,7\n1,[0 1],-3,-1,7\n", {}),
        (",,left,right\n0,0,1.5,2\n0,1,-3,-1\n", {}),
        ("My table,,,\n,,left,right\n,[0 0],1.5,2\n,[0 1],-3,-1\n", {}),
        (",Unnamed: 0,left,right\n0,[0 0],1.5,2\n1,[0 1],-3,-1\n", {}),
        ("state,left,right,visits,max_q\n[0 0],1.5,2,30,2\n[0 1],-3,-1,4,-1\n", {}),
        ("state,left,right,count\n[0 0],1.5,2,30\n[0 1],-3,-1,4\n", {"values": "left,right"}),
        ("state,action,q,n\n[0 0],right,2,1\n[0 0],left,1.5,1\n[0 1],left,-3,1\n[0 1],right,-1,1\n", {}),
        ("x,y,left,right\n0,0,1.5,2\n0,1,-3,-1\n", {"state": "x,y"}),
        ("0,0,1.5,2\n0,1,-3,-1\n", {"state": "x,y", "header": "x,y,left,right"}),
    ],
)
def test_table_formats(import_table, content, options):
    agent = import_table(content, **options)
    assert (agent.actions, agent.table()) == (["left", "right"], TABLE)


@pytest.mark.parametrize("column", ["q_value", "Q", "value", "score"])
def test_long_form(import_table, column):
    agent = import_table(f"state,action,{column}\nA,0,1\nA,1,2\nB,1,3\n")
    assert (agent.actions, agent.q("A"), agent.q("B")[1], agent.policy()["B"]) == ([0, 1], [1, 2], 3, 1)


@pytest.mark.parametrize("actions", ["N,S,E,W", "<,>,^,_"])
def test_short_names_are_actions(import_table, actions):
    assert import_table(f"state,{actions}\nA,1,2,3,4\n").actions == actions.split(",")


@pytest.mark.parametrize(
    ("header", "row"),
    [("state,l,r", "{},1,2"), ("state, l, r", "{}, 1, 2"), ("l, state, r", "1, {}, 2"), ("l, state, r", "1,{},2")],
)
def test_text_states_keep_their_spaces(import_table, header, row):
    boards = [" X ", "X  ", "X O", "   ", "000000000", "100020000", "Total"]
    agent = import_table("\n".join([header, *map(row.format, boards)]), text="state")
    assert agent.table() == {board: [1, 2] for board in boards}


def test_a_numpy_table_through_pandas(import_table):
    q = np.array([[0.1, -math.inf, -2], [math.nan, -1 / 3, -1]])
    agent = import_table(pd.DataFrame(q).to_csv(), gamma=0.5)
    assert np.array_equal(agent.to_numpy(), np.nan_to_num(q, nan=-math.inf, neginf=-math.inf))
    assert (agent.policy(), agent.info().settings["gamma"]) == ({0: 0, 1: 1}, 0.5)
    assert import_table(pd.DataFrame(q).to_csv(index=False), state="", replace=True).table() == agent.table()


def test_a_csv_export_round_trips(new_agent, import_table, tmp_path):
    agent = new_agent(["=go", "wait here", 7])
    states = ["A", "s", "pad ", "007", "=1+1", "true", "None", "[1]", "é", 5, -0.5, 2**63, (1, "a"), {"x": [1, 2]}]
    for index, state in enumerate(states):
        agent.step(state, 7, -index / 3, terminated=True, mask=[0, 1, 1] if index % 2 else None)
    agent.export(tmp_path / "ours.csv")
    copy = import_table((tmp_path / "ours.csv").read_text())
    assert (copy.actions, copy.policy()) == (agent.actions, agent.policy())
    for index, state in enumerate(states):
        assert copy.q(state)[1:] == agent.q(state)[1:]
        assert copy.act(state, greedy=True).action != "=go" or not index % 2


@pytest.mark.parametrize(
    ("content", "options", "message"),
    [
        ("left,right\n1,2\n", {}, "name it with --state"),
        ("0.5,1.5\n1,2\n", {"state": ""}, "--header"),
        ("-inf,0.5\n0.5,0.25\n", {"state": ""}, "--header"),
        (",0.5\n0.5,0.25\n", {"state": ""}, "--header"),
        ("0.0,1.0\n0.5,0.25\n", {"state": ""}, "--header"),
        ("state,action,reward\nA,0,1\n", {}, "tabq fit"),
        ("state,action,q\nA,0,1\nA,0,2\n", {}, "line 3: duplicate action 0"),
        ("state,left,right,count\nA,1,2,30\n", {}, "column 'count' may not be an action.*--values"),
        ("state,q_left,q_right,q_max\nA,1,2,2\n", {}, "column 'q_max' may not be an action.*--values"),
        ("state,,left,right\nA,5,1,2\n", {}, "column '' may not be an action"),
        ("state,left,right\nA,1,2\nTotal,1,2\n", {}, "line 3, column 'state': 'Total' may be a summary row"),
        ("state,left,right\n0,1,2\nAll,1,2\n", {}, "'All' may be a summary row"),
        ("state,left,right\nA,1,#DIV/0!\n", {}, "line 2, column 'right': '#DIV/0!' is a spreadsheet error"),
        ("state,left,right\n000000000,1,2\n100020000,3,4\n", {}, "line 3, column 'state': .*--text"),
        ("state, left, right\nXO , 1, 2\n X , 3, 4\n", {}, "line 3, column 'state': .*--text"),
        ("state,left,right\n1,1,2\n1.0,3,4\n", {}, "line 3: duplicate state 1.0"),
        ("state,left,right\nA,1,high\n", {}, "line 2, column 'right': 'high' is not a number"),
        ("state,left,right\n,1,2\n", {}, "line 2, column 'state': the state is missing"),
        ("state,left,right\n", {}, "no rows"),
        ("state,left,right\nA,1,2\n", {"visits": -1}, "visit.*got -1"),
        ("state,left,right\nA,1,2\n", {"gama": 0.5}, "gamma"),
        ("{}", {"file": "agent.jsonl", "gamma": 0.5}, "its own settings"),
    ],
)
def test_an_error_names_the_cause_and_creates_no_agent(import_table, client, name, content, options, message):
    with pytest.raises(tabq.InvalidRequest, match=message):
        import_table(content, **options)
    assert client.agents(name) == []


def test_import_command(command, client, name, tmp_path):
    (tmp_path / "q.tsv").write_text("cell\tup\tdown\nA\t1\t2\n")
    assert "1 states" in command("import", name, tmp_path / "q.tsv", "--state", "cell", "--epsilon", 0).stdout
    assert client.agent(name).act("A").action == "down"


@pytest.mark.parametrize(("options", "visits"), [((), 10_000), (("--visits", 0), 0), (("--visits", 7), 7)])
def test_imported_values_count_as_experience(invoke_cli, client, name, tmp_path, options, visits):
    (tmp_path / "q.csv").write_text("state,up,down\nA,1,2\n")
    invoke_cli("import", name, tmp_path / "q.csv", *options)
    assert [row.visits for row in client.agent(name).rows()] == [[visits, visits]]


@pytest.fixture
def export_text(new_agent, tmp_path):
    agent = new_agent(alpha=1)
    agent.step("A", 0, 3, terminated=True)
    agent.export(tmp_path / "ours.jsonl")
    return (tmp_path / "ours.jsonl").read_text()


@pytest.mark.parametrize("line_ending", ["\r", "\r\n"])
def test_an_export_with_other_line_endings(import_table, export_text, line_ending):
    assert import_table(export_text.replace("\n", line_ending), "agent.jsonl").q("A") == [3, 0]


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('"version":2', '"version":"2"', "`version` must be such a number"),
        ('"version":2', '"version":3', "needs a newer one"),
        ("]}\n", "],}\n", "line 1: broken JSON: trailing comma"),
        ("}\n", "},\n", "line 1: broken JSON: trailing characters"),
        ('{"end":true}', '{"end":true,}', "line 3: the export should end here"),
    ],
)
def test_a_corrupt_export_error_names_the_cause(import_table, export_text, old, new, message):
    with pytest.raises(tabq.InvalidRequest, match=message):
        import_table(export_text.replace(old, new), "agent.jsonl")


TILES = {"bins": [{"low": 0, "high": 1, "count": 4}], "tilings": 2}


@pytest.mark.parametrize(
    ("settings", "change"),
    [
        ({"algorithm": "wolf_phc"}, {"policy": [-1, 2, 0]}),
        ({"algorithm": "wolf_phc"}, {"average_policy": [0.5, 0.6, 0]}),
        ({"algorithm": "double_q"}, {"q": [9, 0, 0]}),
        *(
            (TILES, {"state": state})
            for state in ("A", [2, 0], [0, 4], [1, 5], [0, -1], [0, 0.5], [0, [1]], [0, [1, 1]])
        ),
        ({"bins": TILES["bins"]}, {"state": 4}),
    ],
)
def test_an_inconsistent_export_is_rejected(new_agent, import_table, tmp_path, settings, change):
    agent = new_agent(3, **settings)
    agent.step(1.0, 0, 3, terminated=True)
    agent.export(tmp_path / "ours.jsonl")
    lines = (tmp_path / "ours.jsonl").read_text().splitlines()
    assert import_table("\n".join(lines), "agent.jsonl").q(1.0) == agent.q(1.0)
    lines[1] = json.dumps(json.loads(lines[1]) | change)
    with pytest.raises(tabq.InvalidRequest, match=f"line 2: {min(change)}: must be") as raised:
        import_table("\n".join(lines), "agent.jsonl", replace=True)
    assert raised.value.code == "bad_export"


@pytest.mark.parametrize("file", ["private.jsonl", "private.csv"])
def test_export_keeps_the_file_mode(new_agent, tmp_path, file):
    (tmp_path / file).touch(0o600)
    new_agent().export(tmp_path / file)
    assert (tmp_path / file).stat().st_mode & 0o777 == 0o600


def test_plain_numbers_keep_their_sign_and_limit(import_table):
    values = import_table("state,left,right\n0,-0,1e-3\n1,-0.0,+2.\n").table()
    assert list(map(repr, [*values[0], *values[1]])) == ["0.0", "0.001", "-0.0", "2.0"]
    with pytest.raises(tabq.InvalidRequest, match=r"line 2, column 'right': .* is not a finite number"):
        import_table("state,left,right\n0,1,1.5e308\n")
