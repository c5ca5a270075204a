"""The JavaScript example of a slow simulator learns a policy that also solves Gymnasium's task."""

import shutil
import subprocess

import gymnasium as gym
import pytest

import tabq
from tests.support.harness import ROOT, build_clean_environment


@pytest.mark.skipif(not shutil.which("node"), reason="needs Node.js")
def test_the_car_reaches_the_top(service, client):
    command = ["node", ROOT / "examples/languages/mountain-car.mjs"]
    subprocess.run(
        command, env=build_clean_environment(TABQ_URL=service.url), check=True, capture_output=True, timeout=300
    )
    assert tabq.evaluate(client.agent("car:javascript"), gym.make("MountainCar-v0"), 20, seed=0).mean_return > -125
