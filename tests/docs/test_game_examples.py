"""Quick versions of the three examples of games, against their references."""

import pytest
from pytest import approx

from examples import bertrand_learning, sequential_pricing, soccer

pytestmark = pytest.mark.filterwarnings("ignore::tabq.Advice")


def test_sequential_pricing_agrees_with_the_plain_loop():
    profits = sequential_pricing.run_experiment(runs=40, periods=100_000)
    assert profits["tabq"]["mean"] == approx(profits["plain loop"]["mean"], abs=0.012)


def test_counterfactuals_make_firms_compete():
    prices = bertrand_learning.run_experiment(runs=21)
    assert prices == {"asynchronous": approx(8.34, abs=0.7), "synchronous": approx(2.13, abs=0.1)}


def test_minimax_is_less_exploitable_than_q_learning():
    gains = soccer.run_experiment((1_000_000,))
    assert gains["minimax_q"][0] < gains["q_learning"][0] / 2
