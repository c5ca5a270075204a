"""The examples in the agents' docstrings run as shown."""

import doctest

import pytest

from tabq.agents import actor, base, learner


@pytest.mark.parametrize("module", [actor, base, learner])
def test_docstring_examples(module):
    result = doctest.testmod(module)
    assert result.attempted > 0
    assert result.failed == 0
