"""Parametrized fixtures: the compiled and the stepped loop, and a local and a remote agent."""

import pytest

import tabq
from tests.support.games import force_stepped_loop


@pytest.fixture(params=["compiled", "stepped"])
def wrap_env(request):
    return force_stepped_loop if request.param == "stepped" else lambda env: env


@pytest.fixture(params=["learner", "agent"])
def new_player(request):
    return tabq.Learner if request.param == "learner" else request.getfixturevalue("new_agent")
