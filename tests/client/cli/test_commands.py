"""The `tabq` command."""

import json
import subprocess

import pytest
from pytest import approx

from tests.support.harness import BIN, build_clean_environment


def run_json(result):
    assert result.returncode == 0, result.stderr
    return json.loads(result.stdout)


def test_the_demo_starts_its_own_service_and_matches_the_exact_answers(tmp_path):
    result = subprocess.run(
        [BIN / "tabq", "demo"], capture_output=True, text=True, cwd=tmp_path, env=build_clean_environment()
    )
    for arguments in ("optimal in 13 of 13", "optimal in 18 of 18", "terminal", "`mask` forbids 'wait'", "TD error"):
        assert arguments in result.stdout
    assert result.stdout.count("→3.00") == 2
    assert "100%" in result.stderr


def test_train_evaluate_show_and_delete(command, name):
    lake = ["--env", "FrozenLake-v1", "--env-arg", "is_slippery=False", "--seed", 0]
    assert (
        run_json(command("train", name, *lake, "--steps", 1500, "--plan-every", 500, "--gamma", 0.9, "--json"))["steps"]
        == 1500
    )
    assert run_json(command("evaluate", name, *lake, "--episodes", 5, "--json"))["mean_return"] == 1
    assert run_json(command("plan", name, "--json"))["states"] == 11
    output = run_json(command("show", name, "--json"))
    assert max(next(row["q"] for row in output["rows"] if row["state"] == 0)) == approx(0.9**5)
    assert "mean return, over 1,500 steps" in command("show", name).stdout
    assert "1,500" in command("agents", "--prefix", name).stdout
    assert run_json(command("delete", "--prefix", name, "--json")) == [name]
    assert run_json(command("agents", "--prefix", name, "--json")) == []


def test_bins_given_to_train_are_plain_ones(command, client, name):
    command("train", name, "--env", "MountainCar-v0", "--bin", "-1.2,0.6,9", "--bin", "-0.07,0.07,5", "--steps", 50)
    assert client.agent(name).to_numpy().shape == (9, 5, 3)


def test_export_import_and_fork(command, preset_agent, client, name, tmp_path):
    (tmp_path / "a").write_text(command("export", preset_agent.id).stdout)
    assert run_json(command("import", name + "-a", tmp_path / "a", "--json"))["states"] == 2
    assert run_json(command("fork", name + "-a", name + "-b", "--frozen", "--json"))["settings"]["frozen"]
    assert '"B",1.0,3.0,10000,10000,1' in command("export", name + "-b", "--format", "csv").stdout


def test_a_state_cannot_command_the_terminal(command, new_agent):
    agent = new_agent(["[bold]", "\x1b[2J"])
    agent.step("[/red]\x1b[31m\x9b", "[bold]", 1, terminated=True)
    printed = command("show", agent.id).stdout
    assert "[/red]" in printed
    assert not {"\x1b", "\x9b"} & set(printed)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["show", "nobody"], "no agent 'nobody'"),
        (["delete", "nobody"], "no agent"),
        (["delete", "--prefix", ""], "empty"),
        (["train", "x", "--env", "Nothing-v0"], "Nothing"),
        (["agents", "--url", "http://127.0.0.1:1"], "tabq-server"),
        (["agents", "--url", "http://:x"], "url"),
    ],
)
def test_errors_are_messages(command, arguments, message):
    result = command(*arguments)
    assert result.returncode == 1
    assert message in result.stderr
    assert "Traceback" not in result.stderr


def test_show_reports_the_model_and_decisions_and_omits_other_algorithms_settings(command, new_agent):
    dyna, wolf = new_agent(algorithm="dyna_q"), new_agent(algorithm="wolf_phc")
    dyna.learn([{"state": "A", "action": 0, "reward": 1, "terminated": True}] * 150)
    dyna.decide("A")
    dyna_output, wolf_output = (command("show", each.id).stdout for each in (dyna, wolf))
    for line in "Experience: 150 transitions", "at the plan of step 100", "Decisions: 1 pending, 0 expired":
        assert line in dyna_output
    assert ("delta_win" in dyna_output, "delta_win" in wolf_output, "Decisions" in wolf_output) == (False, True, False)
