"""The pauses in which an actor lets the sender's thread run."""

import pytest

from tabq.remote.streaming import gil_handoff
from tabq.remote.streaming.gil_handoff import GilHandoff


class FakeTime:
    def __init__(self):
        self.now, self.sleeps = 0.0, []

    def perf_counter(self):
        return self.now

    def sleep(self, seconds):
        self.sleeps.append(seconds)


@pytest.fixture
def clock(monkeypatch):
    monkeypatch.setattr(gil_handoff, "time", clock := FakeTime())
    monkeypatch.setattr(GilHandoff, "_released_at", 0.0)
    monkeypatch.setattr(GilHandoff, "_batch_released_at", 0.0)
    return clock


def test_the_next_handoff_is_5_ms_of_steps_later_and_at_least_128(clock):
    handoff, clock.now = GilHandoff(), 1.0
    assert handoff.release_if_due(200_000, False) == 201_000
    clock.now = 2.0
    assert handoff.release_if_due(201_000, False) == 201_128
    assert len(clock.sleeps) == 2


@pytest.mark.parametrize(
    ("has_batch", "elapsed", "expected"), [(False, 1, 1e-5), (True, 1, 0.004), (True, 0.01, 0.001)]
)
def test_many_actors_pause_no_longer_than_one(clock, has_batch, elapsed, expected):
    handoffs, clock.now = [GilHandoff() for _ in range(100)], elapsed
    for handoff in handoffs:
        handoff.release_if_due(1000, has_batch)
    assert sum(clock.sleeps) == pytest.approx(expected)
