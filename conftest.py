"""What the tests share with the examples in the manual and the docstrings."""

from itertools import count

import pytest

from cavity._core.stopwatch import stopwatch


@pytest.fixture
def ticks(monkeypatch):
    """A clock that moves by a millisecond whenever it is read, so that a time limit buys the same work anywhere."""
    readings = count()
    monkeypatch.setattr(stopwatch, "now", lambda: next(readings) / 1000)


@pytest.fixture(autouse=True)
def _examples_ignore_the_real_clock(request):
    if isinstance(request.node, pytest.DoctestItem):
        request.getfixturevalue("ticks")
