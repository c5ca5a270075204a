"""Scripts, pools, mixed policies, WoLF-PHC and UCB."""

import math

import gymnasium as gym
import pytest
from pettingzoo.classic.tictactoe.tictactoe import raw_env
from pytest import approx

import tabq
from tabq.envs import RepeatedGame, Tabular
from tests.support.games import DILEMMA, assign_players, get_export_contents, make_bandit_payoffs, make_zero_sum_payoffs

pytest_plugins = ["tests.support.game_fixtures"]
pytestmark = pytest.mark.filterwarnings("ignore::tabq.Advice")

PAYS_THE_RIVALS_ACTION = [[[0, 0], [1, 0], [2, 0]]]


def create_constant_policy(action):
    return tabq.Learner(3, initial_q=[float(action == each) for each in range(3)], frozen=True)


def test_against_tit_for_tat_the_patient_learn_to_cooperate(new_player):
    player = new_player(2, alpha=1, gamma=0.9, epsilon=1)
    tabq.train(assign_players(player, lambda seen, mask: seen[0]), RepeatedGame(DILEMMA), 5000, seed=0)
    # Cooperating for ever is worth 30. After a defection it is 0 and then that.
    assert player.q((0, 0)) == approx([30, 5 + 0.9 * 27])
    assert player.q((1, 0)) == approx([27, 1 + 0.9 * 27])


def test_a_script_gets_the_mask():
    def choose_first_feasible(board, mask):
        assert board.shape == (3, 3, 2)
        return list(mask).index(1)

    run = tabq.evaluate({"player_1": choose_first_feasible, "player_2": choose_first_feasible}, raw_env(), 1)
    assert (run.steps, run["player_1"].returns) == (7, [1])  # squares 2, 4 and 6 make a line


def test_a_pool_draws_one_member_for_each_game(wrap_env):
    players = assign_players(
        "random",
        tabq.Pool(
            [create_constant_policy(0), create_constant_policy(1), create_constant_policy(1), create_constant_policy(2)]
        ),
    )
    game = wrap_env(RepeatedGame(PAYS_THE_RIVALS_ACTION, 0))
    returns = tabq.evaluate(players, game, 800, max_steps=5, seed=0)["player_0"].returns
    assert [returns.count(each) for each in (0, 5, 10)] == approx([200, 400, 200], abs=50)
    assert set(returns) == {0, 5, 10}
    assert tabq.evaluate(players, game, 50, max_steps=5, seed=0)["player_0"].returns == returns[:50]


@pytest.mark.parametrize("newcomer", [create_constant_policy(2), lambda seen, mask: 2], ids=["a learner", "a script"])
def test_a_member_added_during_a_run_plays(wrap_env, newcomer):
    pool = tabq.Pool([create_constant_policy(0)])

    def add_once(record):
        if len(pool) == 1:
            pool.add(newcomer)

    game = wrap_env(RepeatedGame(PAYS_THE_RIVALS_ACTION))
    run = tabq.train(assign_players(tabq.Learner(1), pool), game, episodes=40, max_steps=5, seed=0, callback=add_once)
    assert set(run["player_0"].returns) == {0, 10}


def test_a_late_script_gets_the_mask_and_its_action_is_checked(wrap_env):
    masks, pool = [], tabq.Pool([tabq.Learner(6)])
    script = lambda state, mask: masks.append((state, list(mask))) or 6  # noqa: E731
    taxi = gym.make("Taxi-v4")
    with pytest.raises(tabq.InvalidRequest, match="6"):
        tabq.train(pool, wrap_env(Tabular(taxi)), 1000, max_steps=3, seed=0, callback=lambda _: pool.add(script))
    [(state, mask)] = masks
    assert mask == list(taxi.unwrapped.action_mask(state))


def test_self_play_against_past_copies_leaves_them_as_they_were(new_player):
    player = new_player(9)
    pool, kept = tabq.Pool(["random"]), []

    def store_copy(record):
        pool.add(copy := player.pull().fork(frozen=True))
        kept.append((copy, get_export_contents(copy)))

    tabq.train({"player_1": player, "player_2": pool}, raw_env(), episodes=60, seed=0, every=100, callback=store_copy)
    assert player.info().episodes == 60
    assert len(kept) >= 3
    assert all(get_export_contents(copy) == before for copy, before in kept)


@pytest.mark.parametrize("members", [[], ["Random"], [3], [tabq.Pool(["random"])]])
def test_a_pool_refuses_what_cannot_play(members):
    with pytest.raises(tabq.InvalidRequest, match="pool"):
        tabq.Pool(members)


def test_evaluating_a_mixed_policy(new_player, wrap_env):
    player = new_player(2, policy="softmax", initial_q=[0, math.log(3)])
    env = wrap_env(RepeatedGame(make_bandit_payoffs(0, 1), 0))
    assert tabq.evaluate(player, env, 2, seed=0).mean_return == 1000
    assert tabq.evaluate(player, env, 4, seed=0, greedy=False).mean_return == approx(750, abs=25)
    assert (player.info().steps, player.info().states) == (0, 0)


def test_wolf_phc_by_hand_calculation(new_player):
    player = new_player(3, algorithm="wolf_phc", alpha=1, gamma=0, epsilon=0, delta_win=0.1, delta_lose=0.4)
    third, steps = 1 / 3, []
    for action, reward in [(1, 1), (1, 1), (0, 5), (0, 5)]:
        player.step("s", action, reward, "s")
        steps.append(player.probabilities("s"))
    assert steps[0] == approx([third - 0.2, third + 0.4, third - 0.2]), "no better than its average: fast"
    assert steps[1] == approx([third - 0.25, third + 0.5, third - 0.25]), "better: slow"
    assert steps[2] == approx([0.2 + 2 * (third - 0.25), third + 0.3, 0]), "worse, and no probability is below 0"
    assert steps[3] == approx([0.25 + 2 * (third - 0.25), third + 0.25, 0]), "5 * 0.1375 + 1 * 0 is a gain"
    player.configure(frozen=True, epsilon=0.5)
    assert player.pull().probabilities("s") == player.probabilities("s") == steps[3]
    assert player.probabilities("s", mask=[0, 1, 1]) == [0, 1, 0]
    assert player.act("s", greedy=True).action == 0


@pytest.mark.parametrize(
    ("matrix", "equilibrium"),
    [
        ([[1, -1], [-1, 1]], [[1 / 2] * 2] * 2),
        ([[0, -1, 1], [1, 0, -1], [-1, 1, 0]], [[1 / 3] * 3] * 2),
        ([[3, -1], [-2, 1]], [[3 / 7, 4 / 7], [2 / 7, 5 / 7]]),  # each makes the other indifferent
    ],
    ids=["matching pennies", "rock-paper-scissors", "unequal"],
)
def test_wolf_phc_reaches_the_mixed_equilibrium(matrix, equilibrium):
    for seed in range(3):
        players = [tabq.Learner(len(matrix), algorithm="wolf_phc") for _ in range(2)]
        tabq.train(assign_players(*players), RepeatedGame(make_zero_sum_payoffs(matrix), 0), 300_000, seed=seed)
        for player, expected_probabilities in zip(players, equilibrium):
            assert player.fork(frozen=True).probabilities(0) == approx(expected_probabilities, abs=0.05)


def test_wolf_phc_finds_a_pure_policy_where_one_is_best():
    learner, env = tabq.Learner(4, algorithm="wolf_phc"), tabq.envs.GridWorld()
    tabq.train(learner, env, 20_000, seed=0)
    assert tabq.evaluate(learner.fork(frozen=True), env, greedy=False, seed=0).mean_return == 3


def test_ucb_pulls_the_arms_that_a_reference_loop_pulls(new_player, wrap_env):
    rewards, counts = [0.2, 0.9, 0.55], [1, 1, 1]
    for pulls in range(3, 300):
        bounds = [reward + 0.7 * math.sqrt(math.log(pulls) / count) for reward, count in zip(rewards, counts)]
        counts[bounds.index(max(bounds))] += 1
    player = new_player(3, policy="ucb", confidence=0.7, alpha=1, gamma=0)
    tabq.train(player, wrap_env(RepeatedGame(make_bandit_payoffs(*rewards), 0)), 300)
    assert next(player.rows()).visits == counts


def test_ucb_tries_each_feasible_action_first(new_player):
    player = new_player(3, policy="ucb", initial_q=[9, 0, 0])
    player.step("s", 0, 9, "s")
    assert player.probabilities("s") == [0, 0.5, 0.5]
    assert player.probabilities("s", mask=[1, 0, 1]) == [0, 0, 1]
    player.configure(frozen=True)
    assert player.probabilities("s") == [1, 0, 0]
