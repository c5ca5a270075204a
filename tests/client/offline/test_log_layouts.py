"""Log layouts that could be misread. With gamma 0.5, every expected value is a line of arithmetic."""

import io
import json

import numpy as np
import pandas as pd
import pytest

import tabq
from tabq.offline.logs import row_parser, transition_builder
from tests.client.offline.test_logs import (
    B_LIMITED,
    CLEAN,
    HEADER,
    TABLE,
    A,
    B,
    encode_json_lines,
    get_learned_table,
)


def expand_lines(text):
    return text.replace(" / ", "\n") + "\n"


AFTER_LAYOUT_LOG = (
    "episode,step,observation,action,reward,terminated / 1,0,A,,,False / 1,1,B,right,1,False / 1,2,G,down,4,True"
)
DOWN_RIGHT = {"A": [0, 3], "B": [4, 0]}


@pytest.mark.parametrize(
    ("content", "options"),
    [
        (AFTER_LAYOUT_LOG, {}),
        (AFTER_LAYOUT_LOG.replace(",,,False", ",,0,False").replace("G", ""), {}),
        ("obs,action,reward,done / A,,, / B,right,1,0 / G,down,4,1 / B,,, / G,down,4,1", {}),
        ("env,obs,action,reward,done / 0,A,,, / 1,B,,, / 0,B,right,1,0 / 1,G,down,4,1", {}),
        ("obs,action,reward,truncated,done / A,,,, / B,right,1,1,1 / B,,,, / G,down,4,0,1", {}),
        ("episode,obs,action,reward / 1,A,, / 1,B,right,1 / 1,G,down,4", {}),
        ("obs,action,reward / A,, / B,right,1 / B,, / G,down,4", {"episode_end": "truncated", "initial_q": 0}),
        ("episode,obs,action,reward,done / 1,A,down,9,0 / 1,B,right,1,0 / 1,G,down,4,1", {"layout": "after"}),
    ],
)
def test_rows_that_were_written_after_their_steps(fit_log, content, options):
    assert get_learned_table(fit_log(expand_lines(content), **options)) == DOWN_RIGHT


@pytest.mark.parametrize(
    "content",
    [
        "episode,observation,action,reward,terminated,truncated / 0,A,go,0,False,True / 0,B,,,, / 1,B,go,4,True,False",
        "observation,action,reward,terminated,truncated / A,go,0,False,True / B,,,, / B,go,4,True,False / G,,,,",
    ],
)
def test_a_final_observation_after_a_truncated_row(fit_log, content):
    result = fit_log(expand_lines(content))
    assert (get_learned_table(result), result.episodes) == ({"A": [2], "B": [4]}, 2)


WEIGHTED_LOG = expand_lines(
    "state,action,next_state,probability,reward,done / A,safe,end,1,1,1 / A,bet,win,0.01,10,1 / A,bet,lose,0.99,0,1"
)


@pytest.mark.parametrize(
    ("content", "options", "bet"),
    [
        (WEIGHTED_LOG + "A,bet,jackpot,0,1e6,1\n", {"weight": "probability"}, 0.1),
        (WEIGHTED_LOG.replace("0.01", "1").replace("0.99", "99"), {"weight": "probability", "caution": 0}, 0.1),
        (WEIGHTED_LOG, {"weight": "", "caution": 0}, 5),
    ],
)
def test_weights(fit_log, content, options, bet):
    assert get_learned_table(fit_log(content, **options)) == {"A": [bet, 1]}


def test_a_probability_in_a_log_of_episodes_is_the_logging_policys(fit_log):
    assert fit_log(expand_lines("episode,state,action,reward,prob / 1,A,go,4,0.5")).ignored == ["prob"]


TRANSITION_ROWS = " / 0,0,go,0,1,0 / 5,5,go,-8,5,6 / 1,0,go,8,2,0"


@pytest.mark.parametrize("header", ["s_x,s_y,a,r,sp_x,sp_y", "x1,y1,a,r,x2,y2", "from_x,from_y,a,r,to_x,to_y"])
def test_columns_that_may_be_the_next_state(fit_log, header):
    names = header.split(",")
    with pytest.raises(tabq.InvalidRequest, match=f"'{names[4]}' may be the next state.*--next-state"):
        fit_log(expand_lines(header + TRANSITION_ROWS), state=names[:2])
    assert get_learned_table(fit_log(expand_lines(header + TRANSITION_ROWS), state=names[:2], next_state=names[4:]))[
        0, 0
    ] == [4]


def test_an_unvisited_next_state_gets_the_lowest_known_value(fit_log):
    result = fit_log(
        expand_lines("s,a,r,next_s,terminated,truncated / A,stay,-1,B,0,0 / B,stay,-4,,1,0 / A,stray,-2,X,0,1")
    )
    assert get_learned_table(result)["A"] == [-3, -4]  # X takes the value of B, the lowest known one
    assert "1 of 3 transitions (33.3%) lead nowhere" in result.notes[0]


def test_similar_states_can_be_declared_distinct(fit_log):
    assert get_learned_table(fit_log(HEADER + "a,0,1,A,0\n", text="state")) == {"a": [1]}


@pytest.mark.parametrize("spelling", ["CAFÉ", "cafe\u0301", "café."])
def test_two_spellings_of_a_state_are_rejected_unless_declared_distinct(fit_log, spelling):
    content = HEADER + f"café,0,1,,1\n{spelling},0,2,,1\n"
    with pytest.raises(tabq.InvalidRequest, match=r"differ only in case.*--text"):
        fit_log(content)
    assert get_learned_table(fit_log(content, text="state")) == {"café": [1], spelling: [2]}


def test_a_fitted_agent_is_greedy(fit_log):
    agent = fit_log(CLEAN).agent
    assert {agent.act("A").action for _ in range(50)} == {"go"}


def test_a_mask_with_no_next_mask_holds_for_its_state(fit_log):
    rows = "s,a,r,next_s,done,mask / B,1,8,,1,11 / A,0,1,B,0,11 / B,0,2,,1,10"
    assert get_learned_table(fit_log(expand_lines(rows))) == {"A": [2, 0], "B": [2, 8]}  # 1 + 2/2, not 1 + 8/2


def test_a_huge_penalty_leaves_other_values_exact(fit_log):
    corridor = "".join(f"{cell},go,-1,{cell + 1},{cell == 29}\n{cell},jump,-1e13,,True\n" for cell in range(30))
    assert fit_log(HEADER + corridor, gamma=0.99).agent.q(0)[0] == pytest.approx(-(1 - 0.99**30) / 0.01, rel=1e-12)


STEPS = [
    {"obs": "A", "action": "go", "reward": 1, "done": False},
    {"obs": "B", "action": "go", "reward": 4, "done": True},
]
EPISODE = {"observations": ["A", "B", "G"], "actions": ["go", "go"], "rewards": [1, 4]}
ONE_STEP = {"obs": ["B", "G"], "action": ["go"], "reward": [4], "done": [True]}


@pytest.mark.parametrize(
    "content",
    [
        json.dumps(STEPS),
        json.dumps(STEPS, indent=2),
        encode_json_lines(EPISODE, EPISODE),
        json.dumps([EPISODE | {"episode": 7, "terminations": [False, True], "truncations": [False, False]}]),
        json.dumps(EPISODE | {"terminated": True}, indent=2),
        encode_json_lines(EPISODE | {"observations": ["A", "B"]}, EPISODE | {"observations": ["A", "B"]}),
        encode_json_lines(
            ONE_STEP, {"obs": ["B", "A", "B"], "action": ["go", "go"], "reward": [4, 1], "done": [True, False]}
        ),
        encode_json_lines(
            {"obs": ["A", "B"], "new_obs": ["B", "G"], "actions": ["go"] * 2, "rewards": [1, 4], "dones": [0, 1]}
        ),
        encode_json_lines(
            {"observations": ["A", "B"], "actions": ["go"], "rewards": [1], "truncated": True},
            {"observations": ["B", "G"], "actions": ["go"], "rewards": [4]},
        ),
    ],
)
def test_json_arrays_and_lists_of_steps(fit_log, content):
    assert get_learned_table(fit_log(content)) == {"A": [3], "B": [4]}


@pytest.mark.parametrize(("layout", "state"), [("lists", "B"), ("before", ("B", "G"))])
def test_one_step_episodes_or_boxed_numbers(fit_log, layout, state):
    with pytest.raises(tabq.InvalidRequest, match="--layout lists"):
        fit_log(encode_json_lines(ONE_STEP))
    assert get_learned_table(fit_log(encode_json_lines(ONE_STEP), layout=layout)) == {state: [4]}


@pytest.mark.parametrize("separator", ",;\t ")
def test_the_header_option_reads_a_log_without_a_header(fit_log, separator):
    body = CLEAN.removeprefix(HEADER).replace(",", separator)
    with pytest.raises(tabq.InvalidRequest, match="--header"):
        fit_log(body)
    assert get_learned_table(fit_log(body, header=HEADER.strip())) == TABLE


@pytest.mark.parametrize(
    "content",
    ['s,action,r,done\nA,"[1,0,0]",4,1\n', encode_json_lines({"s": "A", "action": [1, 0, 0], "r": 4, "done": 1})],
)
def test_the_text_option_reads_an_array_action(fit_log, content):
    with pytest.raises(tabq.InvalidRequest, match=r"column 'action': .*--text"):
        fit_log(content)
    assert fit_log(content, text="action").agent.actions == ["[1,0,0]"]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (expand_lines(AFTER_LAYOUT_LOG + " / 2,0,A,right,1,True"), "line 5, column 'action': .*--layout"),
        (
            expand_lines("episode,obs,action,reward / 0,A,go,1 / 1,A,, / 1,B,go,1"),
            "line 3, column 'action': .*--layout",
        ),
        (expand_lines(AFTER_LAYOUT_LOG.replace("1,2,G", "1,1,G")), "line 4, column 'step': "),
        (WEIGHTED_LOG, "'probability' may say how often.*--weight"),
        (HEADER + "1152921504606846979,0,1,1.152921504606847e+18,0\n", "column 'next_state': .*lost digits"),
        (HEADER + "1.23457E+11,0,1,,1\n", "column 'state': .*lost digits"),
        (HEADER + "0,0,1,0.10000000149011612,0\n0.1,0,1,,1\n", "0.10000000149011612 is no row's state, but 0.1 is"),
        (HEADER + "A,0,1,Market,0\nmarket,0,1,,1\n", "'Market' is no row's state, but 'market' is"),
        (encode_json_lines({"s": 0, "a": 0, "r": 1, "next_s": "0"}), "'0' is no row's state, but 0 is"),
        (encode_json_lines(STEPS[0] | {"action": ""}, STEPS[1]), "line 1, column 'action': the action is missing"),
        (encode_json_lines(EPISODE | {"actions": ["go"]}), r"line 1, column 'actions': 1 value\(s\) beside 2"),
        (json.dumps([STEPS[0], STEPS[1] | {"reward": None}]), "record 2, column 'reward': .*missing"),
        (json.dumps(STEPS)[:-1], "broken JSON"),
    ],
)
def test_an_ambiguous_log_is_rejected(fit_log, client, name, content, message):
    with pytest.raises(tabq.InvalidRequest, match=message):
        fit_log(content)
    assert client.agents(name) == []


def test_episodes_that_span_chunks_and_spill_to_disk(fit_log, monkeypatch):
    monkeypatch.setattr(transition_builder, "MAX_ROWS_IN_MEMORY", 3)
    monkeypatch.setattr(row_parser, "_MAX_CHUNK_ROWS", 7)
    rows = [f"{order},{cell}\n" for cell in ("A,,", "B,right,1", "G,down,4") for order in range(20)]
    result = fit_log("episode,obs,action,reward\n" + "".join(rows))
    assert (get_learned_table(result), result.episodes, result.report.logged_value) == (
        DOWN_RIGHT,
        20,
        pytest.approx(3),
    )


def test_a_dataframe_is_read_as_its_file_is(client, name):
    frame = pd.read_csv(io.StringIO(CLEAN.replace("C,True", ",True").replace("B", '"(1, 2)"')))
    assert get_learned_table(client.fit(name, frame, gamma=0.5)) == {"A": [3, 1], (1, 2): [4, 0]}


def test_a_dataframe_keeps_its_types_and_its_named_index(client, name):
    frame = pd.DataFrame(
        {
            "order": [7, 8, 7, 8],
            "state": [np.array([1.0, 2.0]), "007", (3, np.int64(4)), "None"],
            "action": pd.Categorical(["go"] * 4),
            "reward": pd.array([1, 2, 4, 8], "Int64"),
            "duration": [np.nan, 2, None, None],
        }
    )
    result = client.fit(name, frame.set_index("order"), episode="order", gamma=0.5)
    assert get_learned_table(result) == {(1, 2): [3], "007": [4], (3, 4): [4], "None": [8]}


def test_a_dataframe_error_names_the_row(client, name):
    frame = pd.DataFrame({"s": [2**60 + 3] * 2, "a": 0, "r": 1.5, "next_s": [None, 2**60 + 3], "done": [True, False]})
    with pytest.raises(tabq.InvalidRequest, match=r"row 1, column 'next_s': .*lost digits"):
        client.fit(name, frame)
    with pytest.raises(tabq.InvalidRequest, match="path or a pandas DataFrame"):
        client.fit(name, STEPS)


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        ("episode,obs,action,reward,discount,next_obs / 0,A,go,1,1,B / 0,B,go,4,0,A", {"A": [3], "B": [4]}),
        ("obs,action,reward,discount,last,next_obs / A,go,1,1.0,1,B / B,go,4,0.0,1,A", {"A": [3], "B": [4]}),
        ("obs,action,reward,discount,done,next_obs / A,go,1,1,1,B / B,go,4,0,1,A", {"A": [3], "B": [4]}),
        ("obs,action,reward,discount,terminated / A,go,1,0,0 / B,go,4,0.2,1", {"A": [3], "B": [4]}),
        ("obs,action,reward,episode_starts / A,0,1,1 / B,0,8,0 / C,0,0,1 / B,0,8,0", {"A": [5], "B": [8], "C": [4]}),
        ("game,obs,action,reward,done / 1,A,0,1,0 / 1,B,0,8,1 / 2,C,0,0,0 / 2,B,0,8,1", {"A": [5], "B": [8], "C": [4]}),
    ],
)
def test_columns_that_delimit_episodes(fit_log, content, expected):
    assert get_learned_table(fit_log(expand_lines(content))) == expected


@pytest.mark.parametrize(
    ("names", "cells"),
    [
        ("is_first", "1 0 1 0"),
        ("episode_starts", "True False True False"),
        ("episode_terminals", "0 1 0 1"),
        ("seed,episode", "1,0 1,0 2,0 2,0"),
    ],
)
def test_an_episode_without_a_termination_is_not_joined_to_the_next(fit_log, names, cells):
    rows = map(",".join, zip(["A,0,1,0", "B,0,1,0", "C,0,0,0", "B,0,8,1"], cells.split(), strict=True), strict=True)
    result = fit_log("\n".join([f"observation,action,reward,is_terminal,{names}", *rows]))
    assert (get_learned_table(result), result.episodes) == ({"A": [5], "B": [8], "C": [4]}, 2)


@pytest.mark.parametrize(
    ("content", "option"),
    [
        ("obs,action,reward,discount / A,0,1,0.2 / B,0,4,0", "discount"),
        ("obs,action,reward,discount,done / A,0,1,0,0 / B,0,4,0,1", "discount"),
        ("episode,obs,action,reward,discount / 0,A,0,1,0 / 0,B,0,4,1", "discount"),
        ("obs,action,reward,game,done / A,0,1,1,0 / B,0,4,2,1", "episode"),
        ("obs,action,reward,step_type,done / A,0,1,FIRST,0 / B,0,4,LAST,1", "episode"),
    ],
)
def test_an_ambiguous_column_is_rejected_until_it_is_ignored(fit_log, content, option):
    with pytest.raises(tabq.InvalidRequest, match=f"column .*--{option}"):
        fit_log(expand_lines(content))
    assert get_learned_table(fit_log(expand_lines(content), episode_end="terminated", **{option: ""})) == {
        "A": [3],
        "B": [4],
    }


def test_a_spreadsheet_error_is_not_a_missing_duration(fit_log):
    with pytest.raises(tabq.InvalidRequest, match="column 'duration': '#DIV/0!' is a spreadsheet error"):
        fit_log(expand_lines("obs,action,reward,done,duration / A,0,1,1,#DIV/0!"))


INFO = "{'x': <Env>, 'terminal_observation': array([2], dtype=int8), 'TimeLimit.truncated': True}"


@pytest.mark.parametrize(
    "content",
    [
        expand_lines(f'obs,action,reward,next_obs,done,info / 1,0,1,1,1,"{INFO}" / 2,0,4,1,1,{{}}'),
        expand_lines(f'obs,action,reward,done,info / 1,0,1,1,"{INFO}" / 2,0,4,1,{{}}'),
        expand_lines("obs,action,reward,next_obs,truncated,done,final_obs / 1,0,1,1,1,1,2 / 2,0,4,1,0,1,"),
        encode_json_lines(
            {"obs": 1, "action": 0, "reward": 1, "next_obs": 1, "truncated": True, "info": {"final_observation": 2}},
            {"obs": 2, "action": 0, "reward": 4, "next_obs": 1, "terminated": True},
        ),
    ],
)
def test_a_truncated_row_bootstraps_from_the_final_observation(fit_log, content):
    assert get_learned_table(fit_log(content)) == {1: [3], 2: [4]}


NEXT_STEP_LOG = "obs,action,reward,next_obs,truncated" + " / 0,0,4,1,0 / 1,0,4,1,1 / 1,0,0,0,0" * 2
SAME_STEP_LOG = "obs,action,reward,next_obs,truncated" + " / 0,0,0,1,0 / 1,0,4,1,0 / 1,0,4,0,1" * 4


@pytest.mark.parametrize(
    ("content", "layout", "values", "literal_values"),
    [
        (NEXT_STEP_LOG, "next-step-autoreset", (8, 8), (6.4, 4.8)),
        (SAME_STEP_LOG, "same-step-autoreset", (4, 8), (3.2, 6.4)),
    ],
)
def test_autoreset(fit_log, content, layout, values, literal_values):
    with pytest.raises(tabq.InvalidRequest, match=f"--layout .*{layout}"):
        fit_log(expand_lines(content))
    for explicit_layout, expected in ((layout, values), ("before", literal_values)):
        result = fit_log(expand_lines(content), layout=explicit_layout, caution=0)
        assert get_learned_table(result) == {0: [expected[0]], 1: [expected[1]]}
        result.agent.delete()


def test_next_step_autoreset_without_a_next_state_column(fit_log):
    content = "env,obs,action,reward,truncated" + "".join(
        f" / {env},{row}" for row in ["0,0,4,0", "1,0,4,1", "1,0,0,0"] * 2 for env in (0, 1)
    )
    assert get_learned_table(fit_log(expand_lines(content), layout="next-step-autoreset")) == {0: [8], 1: [8]}


def test_next_step_autoreset_after_terminations(fit_log):
    content = expand_lines("obs,action,reward,next_obs,terminated" + " / A,0,0,B,0 / B,0,4,G,1 / G,0,0,A,0" * 10)
    with pytest.raises(tabq.InvalidRequest, match="--layout next-step-autoreset"):
        fit_log(content)
    assert fit_log(content, layout="next-step-autoreset").report.logged_value == pytest.approx(2)


def test_a_final_observation_may_hold_a_mask(fit_log):
    first = {"obs": A, "action": 0, "reward": 1, "next_obs": A, "truncated": True, "final_obs": B_LIMITED}
    result = fit_log(
        encode_json_lines(first, *({"obs": B, "action": a, "reward": r, "done": 1} for a, r in [(0, 2), (1, 8)]))
    )
    assert (get_learned_table(result), "final_mask" in result.columns) == ({"A": [2, 0], "B": [2, 8]}, False)


def test_a_continuing_task_that_is_cut_into_episodes_is_not_an_autoreset(fit_log):
    content = "obs,action,reward,next_obs,truncated" + " / 0,0,1,1,1 / 1,0,1,0,1" * 4
    assert get_learned_table(fit_log(expand_lines(content))) == {0: [2], 1: [2]}


@pytest.mark.parametrize("unit", ["s", "us", "ns"])
def test_dates_and_durations_are_the_same_by_every_route(client, name, unit):
    days = pd.to_datetime(["2027-01-02 00:00", "2027-01-03 10:30"]).as_unit(unit)
    durations = pd.to_timedelta([1, 1], "s").as_unit(unit)
    frame = pd.DataFrame({"state": days, "action": 0, "reward": [1, 4], "next_state": days[1], "duration": durations})
    frame = frame.assign(terminated=[False, True])[::-1]
    learners = [tabq.Learner(1, alpha=1, gamma=0.5) for _ in range(3)]
    for learner, transitions in zip(
        learners, [frame, {key: frame[key].to_numpy() for key in frame}, frame.to_dict("records")]
    ):
        learner.learn(transitions)
    for agent in (client.fit(name, frame, gamma=0.5).agent, *learners):
        assert agent.table() == {"2027-01-02 00:00:00": [3], "2027-01-03 10:30:00": [4]}
        assert [agent.q(day) for day in (days[0], days[0].to_pydatetime(), days.to_numpy()[0])] == [[3]] * 3
