"""Learning from log files. With gamma 0.5, every expected value is a line of arithmetic."""

import gzip
import json

import pytest

import tabq
from tabq.offline.logs import row_parser, transition_builder

# Q(B, go) = 4, Q(A, go) = 1 + 4/2 = 3, Q(A, wait) = -0.5 + 3/2 = 1
HEADER = "state,action,reward,next_state,terminated\n"
BODY = "A,wait,-0.5,A,False\nA,go,1,B,False\nB,go,4,C,True\n"
CLEAN = HEADER + BODY
TABLE = {"A": [3, 1], "B": [4, 0]}


def get_learned_table(result):
    """Returns the Q-values of the states with at least one visit."""
    return {row.state: pytest.approx(row.q) for row in result.agent.rows() if any(row.visits)}


def encode_json_lines(*records):
    return "".join(json.dumps(record) + "\n" for record in records)


def test_a_clean_log(fit_log):
    result = fit_log(CLEAN)
    assert get_learned_table(result) == TABLE
    assert result.agent.actions == ["go", "wait"]
    assert (result.rows, result.used, result.skipped, result.episodes) == (3, 3, 0, 1)
    assert (result.states, result.pairs_tried, result.coverage, result.report) == (2, 3, 0.75, None)
    assert result.notes == ["There is no report: it takes 10 episodes to tell whether the policy is better."]


FILE_FORMATS = {
    "tabs": CLEAN.replace(",", "\t"),
    "bars": CLEAN.replace(",", " | "),
    "spaces after commas": CLEAN.replace(",", ", "),
    "Excel in Germany": "\ufeffsep=;\r\n" + CLEAN.replace(",", ";").replace(".", ",").replace("\n", "\r\n"),
    "old Macintosh": CLEAN.replace("\n", "\r"),
    "titles": 'State action reward log,,,,\n"Run 3",,,,\n,,,,\n' + CLEAN + ",,,,\n\n",
    "comments": "# state, action, reward\n" + HEADER + '# A,go,9,B,False\n#warm-up, "over\n' + BODY + "#end",
    "numpy.savetxt": "# " + CLEAN.replace(",", " "),
    "trailing commas": HEADER + BODY.replace("\n", ",\n"),
    "logs end to end": CLEAN.replace("B,go", "\ufeff" + HEADER + "B,go"),
    "letters": "s,a,r,s',Done\n" + BODY,
    "write.table": '"state" "action" "reward" "next.state" "done"\n'
    '"1" "A" "wait" -0.5 "A" FALSE\n"2" "A" "go" 1 "B" FALSE\n"7" "B" "go" 4 NA TRUE\n',
    "JSON Lines": encode_json_lines(
        {"obs": "A", "action": "wait", "reward": -0.5, "new_obs": "A"},
        {"reward": [1], "action": ["go"], "obs": ["A"], "new_obs": ["B"]},
        {"obs": "B", "action": "go", "reward": 4, "terminated": True},
    ),
}


@pytest.mark.parametrize("file_format", FILE_FORMATS)
def test_file_formats(fit_log, file_format):
    result = fit_log(FILE_FORMATS[file_format])
    assert (get_learned_table(result), result.rows) == (TABLE, 3)


def test_gzip(client, name, write_file):
    compressed = gzip.compress(CLEAN.encode())
    with pytest.raises(tabq.InvalidRequest, match="not a whole gzip file"):
        client.fit(name, write_file(compressed[:-9], "log.csv.gz"))
    assert get_learned_table(client.fit(name, write_file(compressed, "log.csv.gz"), gamma=0.5)) == TABLE


def test_names_in_any_order_and_case_with_no_end_flag(fit_log):
    result = fit_log("REWARD,NextState,action,State\n1,B,go,A\n4,A,go,B\n")
    assert get_learned_table(result) == {"A": [4], "B": [6]}  # a = 1 + b/2 and b = 4 + a/2
    assert result.episodes == 0
    assert "No episode ends were found" in result.notes[0]


@pytest.mark.parametrize(
    ("names", "flags", "value"),
    [
        ("done", "True", 1),
        ("done,truncated", "True,False", 1),
        ("done,truncated", "True,True", 2),
        ("done,info.TimeLimit.truncated", "1,1", 2),
        ("done,info", "True,{'TimeLimit.truncated': True}", 2),
        ("done,info", "True,{'TimeLimit.truncated': False}", 1),
        ("done,terminated", "True,False", 2),
        ("terminated,truncated", "True,True", 1),
        ("truncated", "True", 2),
        ("not_done", "0", 1),
    ],
)
def test_only_a_termination_stops_the_bootstrap(fit_log, names, flags, value):
    result = fit_log(f",obs,action,reward,next_obs,{names}\n0,5,0,1,5,{flags}\n")
    assert (get_learned_table(result), result.episodes) == ({5: [value]}, 1)  # q = 1, or q = 1 + q/2


def test_an_untried_action_is_never_chosen(fit_log):
    agent = fit_log(HEADER + "A,left,-1,,True\nB,right,1,,True\n").agent
    assert {agent.act("A", greedy=True).action for _ in range(20)} == {"left"}


def test_printed_arrays_are_the_live_state(fit_log):
    cells = ["(1, 2)", "[1 2]", "[1. 2.]", "(np.int64(1), np.int64(2))"]
    flags = ["False", "FALSE", "0", "false"]
    result = fit_log(HEADER + "".join(f'"{cell}",0,1,"{cell}",{flag}\n' for cell, flag in zip(cells, flags)))
    assert (result.states, result.agent.q([1, 2])) == (1, pytest.approx([2]))


def test_without_next_states_no_transition_crosses_a_timeout(fit_log):
    result = fit_log("observations,actions,rewards,terminals,timeouts\n0,0,1,0,0\n1,0,7,0,1\n5,0,2,0,0\n6,0,8,1,0\n")
    assert get_learned_table(result) == {0: [1], 5: [6], 6: [8]}
    assert (result.used, result.skipped, result.episodes) == (3, 1, 2)


ORDERS = "order_id,qty,mins_left,side,pnl\n007,2,2,buy,1\n7,3,2,buy,2\n007,1,1,buy,4\n7,2,1,buy,8\n"
ORDER_COLUMNS = {"state": "qty,mins_left", "action": "side", "reward": "pnl", "episode": "order_id"}


@pytest.mark.parametrize("max_rows_in_memory", [1, 1000])
def test_interleaved_orders_stay_apart(fit_log, monkeypatch, max_rows_in_memory):
    monkeypatch.setattr(transition_builder, "MAX_ROWS_IN_MEMORY", max_rows_in_memory)
    result = fit_log(ORDERS, **ORDER_COLUMNS)
    assert get_learned_table(result) == {(2, 2): [3], (1, 1): [4], (3, 2): [6], (2, 1): [8]}
    assert (result.used, result.episodes) == (4, 2)
    assert "last row counts as terminated" in result.notes[1]


def test_truncated_orders(fit_log):
    result = fit_log(ORDERS, **ORDER_COLUMNS, episode_end="truncated")
    assert (get_learned_table(result), result.skipped) == ({(2, 2): [1], (3, 2): [2]}, 2)


def test_parallel_environments_stay_apart(fit_log):
    result = fit_log("env_id,episode,obs,action,reward,done\n0,0,A,0,1,0\n1,0,X,0,2,0\n0,0,B,0,4,1\n1,0,Y,0,8,1\n")
    assert get_learned_table(result) == {"A": [3], "B": [4], "X": [6], "Y": [8]}


def test_a_last_row_may_hold_only_the_final_observation(fit_log):
    result = fit_log("state,action,reward,terminated,truncated\nA,0,1,0,0\nB,,,0,1\nB,0,4,0,0\nC,,,1,0\n")
    assert (get_learned_table(result), result.skipped, result.episodes) == ({"A": [3], "B": [4]}, 2, 2)


@pytest.mark.parametrize(
    ("header", "options"), [("obs_1,obs_0,next_obs_0,next_obs_1", {}), ("y,x,next_x,y_next", {"state": ["x", "y"]})]
)
def test_a_state_in_several_columns(fit_log, header, options):
    result = fit_log(header + ",action,reward,done\n2,1,3,4,0,1,0\n4,3,,,0,4,1\n", **options)
    assert get_learned_table(result) == {(1, 2): [3], (3, 4): [4]}


def test_identical_rows_all_count(fit_log):
    result = fit_log(HEADER + "A,0,1,,True\n" * 3 + "A,0,5,,True\n", caution=0)
    assert (get_learned_table(result), result.agent.info().steps) == ({"A": [2]}, 4)


@pytest.mark.parametrize(
    "content",
    [
        "state,action,reward,done,action_mask\nB,1,8,1,[1 1 0]\nA,0,1,0,[1 0 0]\nB,0,2,1,[1 0 0]\n",
        "state,action,reward,done,mask_0,mask_1,mask_2\nB,1,8,1,1,1,0\nA,0,1,0,1,0,0\nB,0,2,1,1,0,0\n",
        "state,action,reward,done,next_state,next_mask\nB,1,8,1,,000\nA,0,1,0,B,100\nB,0,2,1,,\n",
    ],
)
def test_a_mask_limits_the_target_and_counts_the_actions(fit_log, content):
    assert get_learned_table(fit_log(content)) == {"A": [2, 0, 0], "B": [2, 8, 0]}  # 1 + 2/2, not 1 + 8/2


def make_observation(state, mask):
    return {"observation": state, "action_mask": mask}


A, B, B_LIMITED = make_observation("A", [1, 1]), make_observation("B", [1, 1]), make_observation("B", [1, 0])
GAME = [(B, 1, 8, None, 1), (A, 0, 1, B_LIMITED, 0), (B_LIMITED, 0, 2, None, 1)]
GAME_COLUMNS = ("obs", "action", "reward", "next_obs", "done")
GAME_LOG = encode_json_lines(*(dict(zip(GAME_COLUMNS, row)) for row in GAME))


@pytest.mark.parametrize(
    "content",
    [
        GAME_LOG,
        encode_json_lines(*({"obs": obs, "action": a, "reward": r, "done": done} for obs, a, r, _, done in GAME)),
        "".join("\t".join(map(str, row)) + "\n" for row in [GAME_COLUMNS, *GAME]).replace("[1, 0]", "array([1, 0])"),
    ],
    ids=["JSON Lines", "no next state", "printed"],
)
def test_a_mask_inside_an_observation_is_applied_and_removed_from_the_state(fit_log, content):
    result = fit_log(content)
    assert get_learned_table(result) == {"A": [2, 0], "B": [2, 8]}  # 1 + 2/2, not 1 + 8/2
    assert result.columns["mask"] == ["obs"]


def test_a_mask_inside_an_observation_can_be_left_out(fit_log):
    assert get_learned_table(fit_log(GAME_LOG, mask="")) == {"A": [5, 0], "B": [2, 8]}


def test_a_plain_state_among_observations_with_masks_is_not_taken_for_a_mask(fit_log):
    rows = [(A, 0, 1, [1, 0], 0), ([1, 0], 1, 8, None, 1)]
    assert get_learned_table(fit_log(encode_json_lines(*(dict(zip(GAME_COLUMNS, row)) for row in rows)))) == {
        "A": [5, 0],
        (1, 0): [0, 8],
    }


def test_masks_that_begin_after_the_first_observation_are_rejected(fit_log):
    with pytest.raises(tabq.InvalidRequest, match="line 2, column 'obs': this observation holds a mask"):
        fit_log(encode_json_lines({"obs": "C", "action": 0, "reward": 0, "done": 1}) + GAME_LOG)


def test_one_column_can_be_named_as_both_the_state_and_the_mask(fit_log):
    result = fit_log('free,action,reward\n"[1, 0]",0,4\n"[1, 0]",0,4\n', state="free", mask="free")
    assert [(row.state, row.mask) for row in result.agent.rows()] == [((1, 0), [True, False])]


def test_an_observation_read_as_written_keeps_its_mask(fit_log):
    assert fit_log(GAME_LOG, text="obs").agent.q(A) == [2, 0]


def test_duration(fit_log):
    result = fit_log("state,action,reward,next_state,done,duration\nA,0,1,B,0,2\nB,0,8,,1,\n")
    assert get_learned_table(result)["A"] == [3]  # 1 + 8/4


def test_bins(fit_log):
    result = fit_log(HEADER + "[0.1],0,1,[0.7],0\n[0.9],0,4,,1\n", bins=[{"low": 0, "high": 1, "count": 2}])
    assert get_learned_table(result) == {0: [3], 1: [4]}


def test_text_columns_are_read_as_written(fit_log):
    result = fit_log(HEADER + "007,None,1,7,0\n7,None,4,,1\n#1,None,2,NA,0\nNA,None,2,,1\n", text="state,action")
    assert get_learned_table(result) == {"007": [3], "7": [4], "#1": [3], "NA": [2]}


def test_other_numbers_determine_the_decimal_separator(fit_log):
    assert get_learned_table(fit_log("state;action;reward;done\nA;0;1,234;1\nB;0;0,5;1\n")) == {
        "A": [1.234],
        "B": [0.5],
    }


@pytest.mark.parametrize(("decimal", "value"), [(".", 1234), (",", 1.234)])
def test_an_explicit_decimal_separator(fit_log, decimal, value):
    assert get_learned_table(fit_log(HEADER + 'A,0,"1,234",,1\n', decimal=decimal)) == {"A": [value]}


@pytest.mark.parametrize(
    ("logged", "options", "actions"),
    [("10 2.0", {}, [2, 10]), ("2", {}, [0, 1, 2]), ("1", {"actions": ["2", "1"]}, ["2", "1"])],
)
def test_a_new_agents_actions(fit_log, logged, options, actions):
    assert fit_log(HEADER + "".join(f"A,{each},1,,1\n" for each in logged.split()), **options).agent.actions == actions


MASKED = "state,action,reward,done,mask\n"


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (CLEAN + "[0 1 ... 8 9],go,1,B,0\n", "line 5, column 'state': .*shortened"),
        (HEADER + '"[[1]\n [2]]",0,1,B,0\n\nB,0,NA,B,0\n', "line 5, column 'reward': .*missing"),
        (CLEAN + 'A,go,"1,234",B,0\n', "line 5, column 'reward': .*--decimal"),
        ("state;action;reward;done\nA;0;1.234;1\n", "line 2, column 'reward': .*--decimal"),
        (HEADER + "1,0,0,5,2,0\n", r"line 2: 6 cell\(s\), but the header has 5"),
        (CLEAN + "A,go,1,B", r"line 5: 4 cell\(s\)"),
        (CLEAN + '"A,go,1,B,0\n' + BODY, "line 5: .*quotes"),
        (CLEAN + "#A,go,1,B,0\n", "line 5, column 'state': .*comment"),
        (CLEAN + "A,go,1,,False\n", "line 5, column 'next_state': .*missing"),
        (CLEAN + "A,go,1,B,maybe\n", "line 5, column 'terminated': .*not a flag"),
        (CLEAN + "A,Go,1,B,0\n", "line 5, column 'action': .*look like one action"),
        (CLEAN + "A,\uff47o.,1,B,0\n", "line 5, column 'action': .*look like one action"),
        (CLEAN + "A,[1 2],1,B,0\n", "line 5, column 'action': .*--text"),
        (HEADER + "007,0,1,123,0\n", "line 2, column 'next_state': .*--text"),
        (HEADER + "X  ,0,1, X ,0\n", "line 2, column 'next_state': .*--text"),
        (HEADER + '"c(1, 3)",0,1,1:2,0\n', "line 2, column 'next_state': .*--text"),
        (MASKED + "A,0,1,1,[0 1]\n", "line 2, column 'action': `mask` forbids"),
        (MASKED + "A,0,1,1,[1 1]\nA,0,1,1,[1 1 1]\n", "line 3, column 'mask': .*2 actions"),
        (MASKED + "A,0,1,1,1.0\n", "line 2, column 'mask': .*--continues"),
        (MASKED + "A,go,1,1,[1 1]\n", "line 2, column 'action': .*--actions"),
        (MASKED + "A,1,1,1,[1 1]\n", "from 0 or from 1.*--actions"),
        ("t,state,action,reward\n0,A,0,1\n0,X,0,1\n1,B,0,1\n", "line 3, column 't': .*--episode"),
        ("state,action,reward,to_state\nA,0,1,B\n", "line 1: column 'to_state' may be the next state"),
        ("state1,action,reward,state2\nA,0,1,B\n", "line 1: column 'state2' may be the next state"),
        ("state,obs,action,reward\nA,A,0,1\n", "line 1: .*could be the state; name one with --state"),
        ("Trades\nstate;action;pnl\nA;0;1\n", "line 2: no column for the reward among 'state', 'action', 'pnl'"),
        (FILE_FORMATS["JSON Lines"] + '{"obs": "A", "act', "line 4: broken JSON"),
        ('{"s": [18446744073709551616, 1], "a": 0, "r": 1, "done": 1}', "line 1, column 's': .*64 bits"),
        ('[{"s": 0, "a": 0, "r": 1}, 5]', "record 2: not a JSON object"),
        (CLEAN.encode("utf-16"), "not UTF-8"),
        (HEADER, "no transition"),
        ("", "no header"),
    ],
)
def test_an_error_names_the_line_and_column_and_creates_no_agent(fit_log, client, name, content, message):
    with pytest.raises(tabq.InvalidRequest, match=message):
        fit_log(content)
    assert client.agents(name) == []


def test_a_second_fit_needs_append(fit_log):
    fit_log(CLEAN, caution=0)
    with pytest.raises(tabq.Conflict, match="--append"):
        fit_log(CLEAN)
    result = fit_log(HEADER + "B,go,8,,True\n", append=True)
    assert get_learned_table(result) == {"A": [4, 1.5], "B": [6, 0]}


def test_an_append_is_checked_against_the_agent(fit_log):
    agent = fit_log(CLEAN).agent
    with pytest.raises(tabq.InvalidRequest, match=r"line 5, column 'action': .*'go', 'wait'"):
        fit_log(CLEAN + "A,jump,1,B,0\n", append=True)
    with pytest.raises(tabq.Conflict, match="gamma"):
        fit_log(CLEAN, append=True, gamma=0.9)
    with pytest.raises(tabq.InvalidRequest, match="replace"):
        fit_log(CLEAN, append=True, replace=True)
    assert agent.info().steps == 3


def test_an_agent_that_does_not_remember_learns_each_row_once(fit_log, client, name):
    client.create_agent(name, ["go", "wait"], alpha=1, gamma=0.5)
    result = fit_log(CLEAN)
    assert (get_learned_table(result), result.plan) == ({"A": [1, -0.5], "B": [4, 0]}, None)


def test_a_log_of_many_chunks(fit_log, monkeypatch, capsys):
    monkeypatch.setattr(row_parser, "_MAX_CHUNK_ROWS", 2000)
    result = fit_log(HEADER + "".join(f"{row % 50},0,{row % 50},,1\n" for row in range(10_050)), progress=True)
    assert (get_learned_table(result), result.agent.info().steps) == ({state: [state] for state in range(50)}, 10_050)
    assert capsys.readouterr().err.count("100%") == 2


def test_a_failed_send_leaves_no_new_agent(fit_log, client, name):
    with pytest.raises(tabq.InvalidRequest, match="new agent was deleted"):
        fit_log(
            HEADER + "A,0,1,,1\n" * 10_000 + "B,0,9e307,B,0\n" * 9, gamma=1, alpha=1
        )  # overflows in the second request
    assert client.agents(name) == []


def test_an_interrupted_append_keeps_the_agent(fit_log, monkeypatch):
    agent = fit_log(CLEAN).agent

    def raise_interrupt(*arguments, **options):
        raise KeyboardInterrupt

    monkeypatch.setattr("tabq.offline.fitting.pipeline.upload_transitions", raise_interrupt)
    with pytest.raises(KeyboardInterrupt, match="first 0 of 3 transitions are stored"):
        fit_log(CLEAN, append=True)
    assert agent.info().steps == 3


def test_a_failed_plan_keeps_the_data(fit_log, client, name):
    with pytest.raises(tabq.Conflict, match=f"are stored.*tabq plan {name}"):
        fit_log(HEADER + "A,0,1,A,0\n", gamma=1)
    agent = client.agent(name)
    agent.configure(gamma=0.5)
    agent.plan()
    assert agent.q("A") == pytest.approx([2])


def test_fit_command(command, invoke_cli, client, name, write_file):
    options = [f"--{role}={columns}" for role, columns in ORDER_COLUMNS.items()]
    arguments = ["fit", name, write_file(ORDERS), *options, "--gamma", 0.5, "--actions", "sell,buy"]
    assert "4 used, 0 skipped" in command(*arguments).stdout
    assert client.agent(name).q([2, 2]) == pytest.approx([0, 3])
    repeated = invoke_cli(*arguments)
    assert (repeated.exit_code, "--append" in repeated.stderr) == (1, True)
    summary = json.loads(invoke_cli(*arguments, "--append", "--json").stdout)
    assert (summary["agent"], summary["used"], summary["coverage"]) == (name, 4, 0.5)
