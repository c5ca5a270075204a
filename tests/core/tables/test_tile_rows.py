"""The caches between an observation and its rows never return another observation's rows."""

import random

import numpy as np
import orjson
import pytest

from tabq_core.errors import InvalidRequest
from tabq_core.schema.settings import create_settings
from tabq_core.schema.spec import Spec
from tabq_core.tables.table import Table


def create_table(bins, tilings=1):
    return Table(Spec(create_settings({"actions": 2, "bins": bins, "tilings": tilings})))


def find_states(table, observation):
    return [orjson.loads(table.keys[row]) for row in table.find(observation)[:-1]]


@pytest.mark.parametrize("capacity", [0, 10, 1000])
def test_tiles_equal_integer_arithmetic_whatever_the_cache_holds(monkeypatch, capacity):
    monkeypatch.setattr("tabq_core.tables.tile_rows._MAX_CACHED_TILES", capacity)
    table, rng = create_table({"x": {"width": 4}, "y": {"width": 4}}, 4), random.Random(0)
    for _ in range(500):
        x, y, exact = rng.randrange(-5, 5), rng.randrange(3), rng.choice([{}, {"k": "%d"}, {"k": 1}, {"k": [1, 2]}])
        expected = [[t, {"x": (x + t) // 4, "y": (y + 3 * t % 4) // 4} | exact] for t in range(4)]
        assert find_states(table, {"x": x + 0.5, "y": y} | exact) == expected


def test_an_observation_that_is_overwritten_in_place_is_read_again():
    table, observation = create_table({"x": {"width": 1}}), {"x": np.array([0.5])}
    assert find_states(table, observation) == [{"x": 0}]
    observation["x"][0] = 1.5
    assert find_states(table, observation) == [{"x": 1}]


def test_values_that_compare_equal_to_the_previous_ones_are_not_mistaken_for_them():
    """The float32 nearest to 0.7 is 0.69999999, and NumPy says that it equals 0.7."""
    table = create_table([{"width": 0.1}, {"width": 0.1}])
    assert [find_states(table, [x, 0.0]) for x in (0.7, np.float32(0.7))] == [[[7, 0]], [[6, 0]]]
    table.find([0.5, 0.0])
    with pytest.raises(InvalidRequest, match=r"state\[0\]: must be a finite number"):
        table.find([0.5 + 0j, 0.0])


def test_the_error_for_a_value_that_cannot_be_converted_shows_that_value():
    with pytest.raises(InvalidRequest, match=r"got np\.longdouble\('1\.5'\)"):
        create_table({"x": {"width": 1}}).find({"x": np.longdouble(1.5)})
