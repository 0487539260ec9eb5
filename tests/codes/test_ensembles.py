import itertools
import math

import numpy as np
import pytest

import cavity as cv
from cavity import codes

BITS, CHECKS = {2: 0.5, 3: 0.3, 8: 0.2}, {6: 0.25, 7: 0.75}


def degrees(code):
    return code.matrix.sum(axis=0).astype(int), code.matrix.sum(axis=1).astype(int)


def four_cycles(code):
    matrix = code.matrix.astype(int)
    shared = (matrix @ matrix.T).tocoo()
    return sum(math.comb(count, 2) for count in shared.data[(shared.row < shared.col) & (shared.data > 1)])


def of_edges(law):
    mean = sum(degree * fraction for degree, fraction in law.items())
    return {degree: degree * fraction / mean for degree, fraction in law.items()}


def test_every_small_regular_code_is_drawn_or_refused(rng):
    for n, bit_degree, check_degree in itertools.product(range(1, 9), range(1, 6), range(1, 10)):
        if n * bit_degree % check_degree or check_degree > n:
            with pytest.raises(ValueError, match=r"multiple of check_degree|n is too small"):
                codes.regular(n, bit_degree, check_degree, rng=rng)
        else:
            of_bits, of_checks = degrees(codes.regular(n, bit_degree, check_degree, rng=rng))
            assert (of_bits.tolist(), set(of_checks)) == ([bit_degree] * n, {check_degree})


def test_the_degrees_of_any_small_matrix_can_be_asked_for(rng):
    for _ in range(200):
        matrix = rng.random((6, 9)) < rng.uniform(0.3, 0.9)
        wanted = [np.sort(side[side > 0]) for side in (matrix.sum(axis=0), matrix.sum(axis=1))]
        laws = [{int(degree): np.mean(side == degree) for degree in side} for side in wanted]
        found = degrees(codes.irregular(len(wanted[0]), *laws, rng=rng))
        assert [sorted(side) for side in found] == [side.tolist() for side in wanted]


@pytest.mark.parametrize("n", [1000, 1001, 1002, 1003])
@pytest.mark.parametrize("checks", [CHECKS, {7: 1.0}])
def test_irregular_codes_follow_their_laws(n, checks):
    code = codes.irregular(n, BITS, checks, rng=0)
    assert code.n == n
    for found, law in zip(degrees(code), (BITS, checks), strict=True):
        assert set(found) == set(law)
        assert all(abs(np.sum(found == degree) - fraction * len(found)) <= 4 for degree, fraction in law.items())


def test_both_perspectives_describe_one_ensemble():
    by_edges = codes.irregular(1000, of_edges(BITS), of_edges(CHECKS), perspective="edge", rng=0)
    assert (by_edges.matrix != codes.irregular(1000, BITS, CHECKS, rng=0).matrix).nnz == 0
    assert (by_edges.matrix != codes.irregular(1000, BITS, CHECKS, rng=1).matrix).nnz > 0
    by_edges = codes.threshold(of_edges(BITS), of_edges(CHECKS), channel="erasure", perspective="edge")
    assert by_edges == pytest.approx(codes.threshold(BITS, CHECKS, channel="erasure"))


def test_four_cycles_are_removed_or_as_many_as_in_a_uniform_graph(rng):
    assert four_cycles(codes.regular(96, 3, 6, rng=rng)) == 0
    assert four_cycles(codes.irregular(500, BITS, CHECKS, rng=rng)) == 0
    counts = [four_cycles(codes.regular(600, 3, 6, keep_four_cycles=True, rng=rng)) for _ in range(100)]
    assert np.mean(counts) == pytest.approx((2 * 5) ** 2 / 4, abs=2)


@pytest.mark.slow
def test_a_million_bits():
    assert [set(side) for side in degrees(codes.regular(10**6, 3, 6, rng=0))] == [{3}, {6}]


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: codes.regular(0, 3, 6), ValueError, "n must be at least 1"),
        (lambda: codes.regular(12, 3.0, 6), TypeError, "bit_degree must be an integer"),
        (lambda: codes.regular(10**12, 3, 6), cv.TooLargeError, "limit"),
        (lambda: codes.irregular(100, {2: 0.5, 3: 0.4}, 6), ValueError, "bit_degrees must add up to 1, not 0.9"),
        (lambda: codes.irregular(100, 3, {6: 1.5, 7: -0.5}), ValueError, r"check_degrees\[7\]"),
        (lambda: codes.irregular(100, {0: 1}, 6), ValueError, "a degree in bit_degrees"),
        (lambda: codes.irregular(100, [0, 0.5, 0.5], 6), TypeError, "bit_degrees must be a degree or a dict"),
        (lambda: codes.irregular(101, {3: 0.5, 5: 0.5}, {6: 0.5, 8: 0.5}), ValueError, "change n"),
        (lambda: codes.irregular(100, 3, 6, perspective="bit"), ValueError, "perspective must be"),
        (lambda: codes.threshold(3, 6, channel="awgn"), ValueError, "channel must be"),
        (lambda: codes.threshold(6, 3), ValueError, "positive rate"),
    ],
)
def test_impossible_requests(call, error, message):
    with pytest.raises(error, match=message):
        call()


@pytest.mark.parametrize(
    ("channel", "expected", "within"),
    [("erasure", 0.42944, 5e-6), ("gaussian", 0.881, 5e-4), ("symmetric", 0.084, 5e-4)],
)
def test_published_thresholds_of_the_3_6_ensemble(channel, expected, within):
    assert codes.threshold(3, 6, channel=channel) == pytest.approx(expected, abs=within)


def test_cycle_codes_reach_the_stability_bound():
    """With bits of degree 2 alone, the channel's Bhattacharyya parameter times (check degree - 1) is 1."""
    sigma, p, erased = (codes.threshold(2, 4, channel=channel) for channel in ("gaussian", "symmetric", "erasure"))
    assert [math.exp(-0.5 / sigma**2), 2 * math.sqrt(p * (1 - p)), erased] == pytest.approx([1 / 3] * 3)


def test_bits_of_degree_one_never_become_certain():
    assert codes.threshold({1: 0.01, 3: 0.99}, 6) == 0


def sampled_errors(bits, checks, channel, noise, rng, size=20_000):
    """Plain density evolution on a population of messages: the fraction that are still wrong at its end."""

    def others(law, messages, neutral):
        counts = rng.choice(list(law), size, p=list(of_edges(law).values())) - 1
        drawn = messages[rng.integers(size, size=(max(law) - 1, size))]
        return np.where(np.arange(max(law) - 1)[:, None] < counts, drawn, neutral)

    from_checks = np.zeros(size)
    for _ in range(60):
        if channel == "gaussian":
            llrs = rng.normal(1, noise, size) * 2 / noise**2
        else:
            llrs = np.where(np.arange(size) < noise * size, -1, 1) * math.log(1 / noise - 1)
        from_bits = llrs + others(bits, from_checks, 0).sum(axis=0)
        from_checks = 2 * np.arctanh(others(checks, np.tanh(from_bits.clip(-30, 30) / 2), 1).prod(axis=0))
    return np.mean(from_bits <= 0)


@pytest.mark.parametrize(
    ("bits", "checks", "channel", "margin"),
    [(BITS, CHECKS, "gaussian", 0.025), (BITS, CHECKS, "symmetric", 0.06), ({20: 1}, {40: 1}, "symmetric", 0.06)],
)
def test_sampled_messages_are_cleaned_only_below_the_threshold(rng, bits, checks, channel, margin):
    noise = codes.threshold(bits, checks, channel=channel)
    assert sampled_errors(bits, checks, channel, noise * (1 - margin), rng) < 0.005
    assert sampled_errors(bits, checks, channel, noise * (1 + margin), rng) > 0.02


def test_a_long_code_fails_at_its_ensembles_erasure_threshold(rng):
    code, erased = codes.irregular(20_000, BITS, CHECKS, rng=rng), codes.threshold(BITS, CHECKS, channel="erasure")
    llrs = np.where(rng.random((2, code.n)) < [[erased - 0.02], [erased + 0.02]], 0.0, np.inf)
    decoder = codes.Decoder(code, codes.SumProduct(early_stop=False))
    below, above = (decoder.decode(llrs).llrs == 0).mean(axis=1)
    assert below < 0.002 < 0.05 < above
