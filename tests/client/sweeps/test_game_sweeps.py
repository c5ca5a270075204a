"""Sweeps over environments and single players, with fixed rivals and lists as scores."""

import pytest

import tabq
from tabq.envs import RepeatedGame
from tests.support.games import DILEMMA, make_bandit_payoffs, make_walk

pytestmark = pytest.mark.filterwarnings("ignore::tabq.Advice")


def make_bandit(reward, arm_count=1):
    return RepeatedGame(make_bandit_payoffs(*[reward] * arm_count), 0)


def get_settings(players, env, run):
    settings = [player.info().settings for player in players.values()]
    return {"gammas": [each["gamma"] for each in settings], "initial": [each["initial_q"] for each in settings]}


def test_the_environment_is_varied_stored_and_resumed(client, name):
    def run_sweep(rewards):
        env_grid = {"reward": rewards, "arm_count": [3]}
        return tabq.sweep(make_bandit, {}, 2, 5, env_grid=env_grid, max_steps=2, client=client, name=name)

    first, extended = run_sweep([2]), run_sweep([1, 2])
    assert extended.runs[2:] == first.runs
    assert [(row["reward"], row["mean"]) for row in extended.summary()] == [(1, 2), (2, 4)]
    assert sorted(info.settings["labels"]["reward"] for info in client.agents(name)) == [1, 1, 2, 2]


def test_a_setting_applies_to_one_player_or_is_drawn_for_each(client, name):
    settings = {"gamma": 0.5, "initial_q": lambda rng: rng.uniform(10, 20)}
    options = {"settings": settings, "score": get_settings, "evaluate": False, "client": client, "name": name}
    sweep, resumed = (tabq.sweep(make_walk, {"player_1.gamma": [0, 0.9]}, 2, 5, **options) for _ in range(2))
    assert resumed.runs == sweep.runs
    assert [row["mean"] for row in sweep.summary("gammas")] == [[0.5, 0], [0.5, 0.9]]
    assert len({value for run in sweep.runs for value in run["initial"]}) == 4
    assert [run["mean_return"] for run in sweep.runs] == [None] * 4


def test_a_fixed_rival_does_not_learn(client, name):
    def run_sweep(rival):
        options = {"players": {"player_1": rival}, "max_steps": 10, "client": client, "name": name}
        return tabq.sweep(lambda: RepeatedGame(DILEMMA, 0), {"gamma": [0]}, 1, 500, **options).runs

    rival = tabq.Learner(2, initial_q=[1, 0])
    assert [run["returns"] for run in run_sweep(rival)] == [{"player_0": 50}]
    assert (rival.info().steps, len(client.agents(name))) == (0, 1)
    with pytest.raises(tabq.Conflict, match="`players`"):
        run_sweep(lambda seen, mask: 1)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"grid": {"player_7.gamma": [0]}}, "no learner named 'player_7'"),
        ({"grid": {"player_0.gama": [0]}}, "is not a setting"),
        ({"env_grid": {"reward": [1], "seed": [1]}}, "env_grid: 'seed' is also"),
        ({"env_grid": {"size": [1]}}, "env_grid: does not fit"),
        ({"players": {"player_0": "random"}}, "players: must"),
    ],
)
def test_an_invalid_argument_is_named(arguments, message):
    with pytest.raises(tabq.InvalidRequest, match=message):
        tabq.sweep(make_bandit, **{"grid": {}, "env_grid": {"reward": [1]}, "steps": 1} | arguments)
