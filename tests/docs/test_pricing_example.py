"""A quick version of examples/algorithmic_pricing.py."""

import numpy as np
from PIL import Image
from pytest import approx

import tabq
from examples import algorithmic_pricing as pricing
from tests.support.games import assign_players


def test_the_benchmark_prices_meet_their_first_order_conditions():
    for price, sellers in ((pricing.NASH, 1), (pricing.MONOPOLY, 2)):
        weight = np.exp((2 - price) / 0.25)
        assert price - 1 == approx(0.25 / (1 - sellers * weight / (2 * weight + 1)), abs=1e-4)


def test_constant_price_firms_do_not_respond_to_a_cut():
    game, firm = pricing.make_market(), tabq.Learner(15)
    firm.set_q(dict.fromkeys(np.ndindex(15, 15), np.eye(15)[12]))
    game.reset()
    scores = pricing.score_run(assign_players(firm, firm), game, None)
    price, nash, monopoly = pricing.PRICES[12], pricing.NASH, pricing.MONOPOLY
    profit, nash_profit, monopoly_profit = (pricing.compute_profit(each, each) for each in (price, nash, monopoly))
    assert scores["gain"] == approx((profit - nash_profit) / (monopoly_profit - nash_profit))
    assert (
        scores["cutter"][1]
        < scores["cutter"][0]
        == scores["cutter"][2]
        == scores["rival"][1]
        == scores["rival"][2]
        == price
    )


def test_the_sweep_is_stored_with_all_of_its_scores(client, name):
    options = {"settings": pricing.SETTINGS, "score": pricing.score_run, "client": client, "name": name}
    [run] = tabq.sweep(pricing.make_market, {}, 1, 1000, **options).runs
    assert run["error"] is None
    assert [info.settings["scores"]["rival[15]"] for info in client.agents(name)] == [run["rival"][15]] * 2


def test_learners_collude_and_punish_a_cut(tmp_path):
    sweep = pricing.run_experiment(runs=8, n_jobs=1)
    assert sweep.summary("gain")[0]["mean"] == approx(0.85, abs=0.12)
    assert all(500_000 < run["converged_at"] < 4_000_000 for run in sweep.runs)
    before, _, after, *_, last = pricing.get_mean_response(sweep, "rival")
    assert after < before - 0.08
    assert last == approx(before, abs=0.05)
    pricing.plot_response(sweep, tmp_path / "cut.png")
    assert Image.open(tmp_path / "cut.png").size == (770, 440)
