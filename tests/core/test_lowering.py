"""Our shorter way to machine code means what Python and plain Numba mean."""

import gc
import pickle
from collections import namedtuple
from itertools import product

import numba
import numpy as np
import pytest
from numpy.testing import assert_array_equal

from cavity import graphs
from cavity._core.jit import inline, kernel

Bundle = namedtuple("Bundle", "flag grid inner nothing")


def ranges(start, stop, step):
    trace = 0
    for n in range(stop):
        trace = (31 * trace + n + 1) % 1_000_003
    for n in range(start, stop):
        for m in range(n, start, -1):
            if m == 2:
                continue
            if m == -2:
                break
            trace = (31 * trace + m) % 1_000_003
    for n in range(start, stop, step):
        trace = (31 * trace + n) % 1_000_003
    return trace


@pytest.mark.parametrize("integer", [np.int32, np.int64])
def test_ranges_run_as_in_python(integer):
    compiled = kernel(ranges)
    for bounds in product([-4, 0, 3], [-5, 0, 3, 7], [-2, -1, 1, 3]):
        assert compiled(*map(integer, bounds)) == ranges(*bounds)
    with pytest.raises(ValueError, match="zero"):
        compiled(integer(0), integer(1), integer(0))


def shuffle(bundle, out):
    grid, (small, marks) = bundle.grid, bundle.inner
    for i in range(len(small)):
        marks[-1 - i] = grid[-i, small[i]] > 5
        out[i, -1] = grid[i][small[i] - 2] * 1.5 + marks[-1] + bundle.flag
        out[i, 0] += grid[i, 1:][0] + len(grid)


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("index", [np.int8, np.uint8])
def test_indexing_is_numbas(order, index):
    results = []
    for function in (kernel(shuffle), numba.njit(shuffle)):
        inner, out = (np.array([3, 2, 2], index), np.zeros(3, bool)), np.ones((3, 2), np.int32)
        function(Bundle(True, np.arange(12.0).reshape((3, 4), order=order), inner, None), out)
        results.append(np.column_stack([out, inner[1]]))
    assert_array_equal(*results)


def extremes(a, b):
    return min(a, b), max(a, b)


def test_min_and_max_treat_ties_and_nan_as_python_does():
    compiled = kernel(extremes)
    for pair in [*product([np.nan, -0.0, 0.0, 2.5, -np.inf], repeat=2), (-1, 0.5), (np.uint8(200), np.int8(-3))]:
        assert repr(tuple(map(float, compiled(*pair)))) == repr(tuple(map(float, extremes(*pair))))


@inline
def affine(x, slope, offset=0.5):
    return slope * x + offset


@kernel
def square(x):
    return x**2


def test_calls_take_keywords_defaults_inner_functions_and_other_kernels():
    @kernel
    def compiled(x):
        def twice(y):
            return 2 * y

        if x > 0:
            late = twice(x)
        return affine(x, 3) + affine(offset=1.0, x=square(x), slope=2) + (late if x > 0 else 0.0)

    assert [compiled(2.0), compiled(-1.0)] == [6.5 + 9 + 4, -2.5 + 3]


def test_other_numba_code_is_as_it_would_be_without_ours():
    assert kernel(extremes)(1, 2) == (1, 2)
    assert gc.isenabled()

    @numba.njit
    def theirs(n):
        return np.array([max(k, 2) for k in range(n)]) * 2.0, {"n": 1 / n}["n"]

    assert_array_equal(theirs(4)[0], [4, 4, 4, 6])
    with pytest.raises(ZeroDivisionError):
        theirs(0)


def test_a_kernel_is_pickled_by_name():
    assert pickle.loads(pickle.dumps(graphs._decode_pruefer)) is graphs._decode_pruefer
