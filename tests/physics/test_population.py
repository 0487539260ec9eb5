import math
import pickle
import threading

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import integrate, optimize, stats

import cavity as cv


def solve(**options):
    return cv.population_dynamics(**{"size": 2000, "populations": 6, "sweeps": 60, "threads": 1, "rng": 0} | options)


def assert_within_errors(result, slack=1e-8, **expected):
    for name, value in expected.items():
        assert np.all(np.abs(getattr(result, name) - value) <= 5 * result.errors[name] + slack), name


def bethe_lattice(degree, beta, field, p=2):
    """The ferromagnet's most magnetised solution, with ln Z from the message form of the Bethe free entropy."""
    t = math.tanh(beta)
    u = beta
    for _ in range(5000):
        u = math.atanh(t * math.tanh(beta * field + (degree - 1) * u) ** (p - 1))
    cavity, local = math.tanh(beta * field + (degree - 1) * u), beta * field + degree * u
    term = math.log(math.cosh(beta) * (1 + t * cavity**p))
    edge = math.log(math.cosh(u) * (1 + math.tanh(u) * cavity))
    return {
        "log_z": math.log(2 * math.cosh(local)) + degree / p * term - degree * edge,
        "energy": -degree / p * (t + cavity**p) / (1 + t * cavity**p) - field * math.tanh(local),
        "magnetization": math.tanh(local),
        "overlap": math.tanh(local) ** 2,
        "spin_glass_eigenvalue": (p - 1)
        * (degree - 1)
        * (t * cavity ** (p - 2) * (1 - cavity**2) / (1 - math.tanh(u) ** 2)) ** 2,
    }


def test_the_glass_of_degree_six_has_its_published_energy_and_overlap():
    glass = cv.population_dynamics(degrees=6, couplings="±J", beta=1 / 0.8, rng=0)
    assert glass.energy == pytest.approx(-1.817, abs=0.004)
    assert glass.overlap == pytest.approx(0.686, abs=0.0015)
    assert glass.errors["energy"] < 0.002
    assert (glass.converged, glass.stable, glass.guarantee) == (True, False, "estimate")
    assert np.mean(np.tanh(glass.fields / 0.8) ** 2) == pytest.approx(0.686, abs=0.005)


@pytest.mark.parametrize(
    ("degree", "beta", "field", "p"), [(3, 0.8, 0, 2), (4, 0.2, 0.3, 2), (2, 1, 0.1, 2), (4, 1.2, 0, 3), (5, 1, 0.2, 4)]
)
def test_ferromagnets_match_the_bethe_lattice(degree, beta, field, p):
    result = solve(degrees=degree, beta=beta, fields=field, p=p, size=100, sweeps=200)
    assert_within_errors(result, **bethe_lattice(degree, beta, field, p))
    assert result.free_energy == pytest.approx(result.energy - result.entropy / beta)


def test_the_default_start_follows_the_field_and_others_find_what_coexists():
    options = {"degrees": 4, "beta": 0.8, "size": 100}
    along, against = (bethe_lattice(4, 0.8, field)["magnetization"] for field in (0.1, -0.1))
    for fields in (-0.1, stats.norm(-0.1, 1e-12), lambda _, size: np.full(size, -0.1)):
        assert solve(fields=fields, **options).magnetization == pytest.approx(-along)
    assert solve(fields=-0.1, start="up", **options).magnetization == pytest.approx(against)
    assert solve(start="down", **options).magnetization < -0.9
    assert solve(p=3, couplings=-2, **options).magnetization < -0.9


@pytest.mark.parametrize(
    ("options", "critical", "order"),
    [
        ({"degrees": 4}, 1 / 3, "magnetization"),
        ({"mean_degree": 3}, 1 / 3, "magnetization"),
        # ⟨k(k - 1)⟩ / ⟨k⟩ = 10 / 3.
        ({"degrees": {1: 0.5, 5: 0.5}}, 3 / 10, "magnetization"),
        ({"degrees": 5, "couplings": [1, -1]}, 1 / 2, "overlap"),
        ({"degrees": stats.poisson(4), "couplings": "+-J"}, 1 / 2, "overlap"),
        # A random graph has odd loops, so its antiferromagnet is a glass.
        ({"degrees": 5, "couplings": -1}, 1 / 2, "overlap"),
    ],
)
def test_order_sets_in_at_the_known_transition(options, critical, order):
    hot, cold = getattr(solve(beta=np.arctanh([0.9 * critical, 1.1 * critical]), size=1000, **options), order)
    assert abs(hot) < 1e-6
    assert cold > 0.03


def test_the_gaussian_paramagnet_turns_unstable_where_it_should():
    def eigenvalue(beta):
        return 3 * integrate.quad(lambda j: math.tanh(beta * j) ** 2 * math.exp(-j * j / 2), -9, 9)[0] / math.tau**0.5

    betas = optimize.brentq(lambda beta: eigenvalue(beta) - 1, 0.1, 2) * np.array([0.9, 1.1])
    result = solve(mean_degree=3, couplings="gaussian", beta=betas, start="paramagnet")
    assert_within_errors(result, slack=0.01, spin_glass_eigenvalue=list(map(eigenvalue, betas)), overlap=0)
    assert result.stable.tolist() == [True, False]


@pytest.mark.parametrize("p", [3, 4])
def test_the_p_spin_paramagnet_has_closed_forms(p):
    betas = np.array([0, 0.5, 3])
    result = solve(degrees=6, p=p, couplings="±J", beta=betas, start="paramagnet", size=100)
    log_z, energy = math.log(2) + 6 / p * np.log(np.cosh(betas)), -6 / p * np.tanh(betas)
    assert_within_errors(result, log_z=log_z, energy=energy, entropy=log_z + betas * energy, spin_glass_eigenvalue=0)
    assert result.negative_entropy.tolist() == [False, False, True]


@pytest.mark.parametrize("p", [2, 3])
def test_bp_on_one_large_instance_agrees(rng, p):
    n, couplings, fields = 60_000, stats.norm(0.4, 1), stats.norm(0.2, 0.8)
    edges = rng.integers(n, size=(3 * n // p, p))
    edges = edges[np.diff(np.sort(edges)).all(axis=1)]
    # Quantiles in a random order leave the instance little noise of its own.
    strengths = [
        rng.permutation(law.ppf((np.arange(m) + 0.5) / m)) for law, m in ((couplings, len(edges)), (fields, n))
    ]
    post = cv.infer(cv.ising(edges, strengths[0], fields=strengths[1], n=n), beta=0.6, method=cv.BP(tol=1e-6))
    spins = np.asarray(post.marginals) @ [1, -1]
    result = solve(mean_degree=3, p=p, couplings=couplings, fields=fields, beta=0.6, size=4000)
    totals = {name: getattr(post, name) / n for name in ("log_z", "energy", "entropy")}
    assert_within_errors(result, slack=0.003, magnetization=spins.mean(), overlap=(spins**2).mean(), **totals)


def test_error_bars_match_the_scatter_over_seeds():
    options = {"degrees": 3, "couplings": 1, "fields": "gaussian", "beta": 0.5, "size": 256, "sweeps": 40}
    runs = [solve(rng=seed, **options) for seed in range(40)]
    for name in runs[0].errors:
        typical_error = math.sqrt(np.mean([run.errors[name] ** 2 for run in runs]))
        assert 0.7 < np.std([getattr(run, name) for run in runs], ddof=1) / typical_error < 1.4, name


@pytest.mark.parametrize("p", [2, 3])
def test_extreme_temperatures_stay_finite(p):
    result = solve(mean_degree=3, p=p, couplings="gaussian", fields="±J", beta=[0, 1e4, 1e100], size=500, sweeps=20)
    assert_allclose([result.log_z[0], result.entropy[0], result.energy[0]], [math.log(2), math.log(2), 0])
    assert result.free_energy[0] == -math.inf
    assert all(np.isfinite(column[1:]).all() for column in result.columns.values())
    assert np.isfinite([*result.errors.values()]).all()
    assert np.isfinite(result.fields).all()
    assert_allclose(result.entropy[1:], 0, atol=1e-3)


def test_a_cold_forest_has_every_bond_satisfied_and_a_bit_for_each_tree():
    forest = solve(mean_degree=0.5, couplings="±J", beta=1e4)
    assert_within_errors(forest, energy=-0.25, entropy=0.75 * math.log(2), overlap=0)
    assert_within_errors(solve(mean_degree=0, fields=2, size=100), log_z=math.log(2 * math.cosh(2)))


def test_a_run_that_still_drifts_is_extended_and_then_says_so():
    critical = solve(degrees=3, beta=math.atanh(0.5), size=500, sweeps=20, max_sweeps=100)
    assert (critical.converged, critical.sweeps) == (False, 80)
    assert "NOT CONVERGED" in repr(critical)
    # A cold chain forgets its start too slowly for any observable to show it.
    assert not solve(degrees=2, beta=1e4, size=100).converged


def test_a_seed_fixes_the_result_at_any_thread_count():
    options = {"mean_degree": 3, "couplings": lambda rng, size: rng.laplace(size=size), "beta": [0.5, 2], "sweeps": 8}
    one, three = solve(**options), pickle.loads(pickle.dumps(solve(threads=3, **options)))
    assert_array_equal(one.fields, three.fields)
    assert one.fields.shape == (2, 12_000)
    assert "2 temperatures" in one._repr_html_()
    pytest.importorskip("pandas")
    assert one.to_frame().equals(three.to_frame())
    assert one.to_frame()["energy_error"].tolist() == one.errors["energy"].tolist()


def test_progress_is_reported_and_an_interrupt_leaves_no_threads():
    reports = []

    def progress(*report):
        reports.extend([report] * (report[0] != "compiling"))
        if len(reports) == 3:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        solve(degrees=3, threads=2, progress=progress)
    assert reports == [("population dynamics", done, 60) for done in (1, 2, 3)]
    assert not [thread for thread in threading.enumerate() if thread.name.startswith("cavity")]


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"degrees": None}, TypeError, "either degrees"),
        ({"mean_degree": 3}, TypeError, "either degrees"),
        ({"degrees": None, "mean_degree": -1}, ValueError, "mean_degree"),
        ({"degrees": None, "mean_degree": 1e9}, ValueError, "mean_degree"),
        ({"degrees": 2.5}, ValueError, "degrees holds 2.5.*mean_degree"),
        ({"degrees": [0, 0.5, 0.5]}, ValueError, "degree: probability"),
        ({"degrees": {2: 0.5, 3: 0.6}}, ValueError, "degrees.*sum to 1"),
        ({"degrees": stats.norm()}, TypeError, "degrees"),
        ({"couplings": {1: 1.5, -1: -0.5}}, ValueError, "couplings.*negative"),
        ({"couplings": math.nan}, ValueError, "couplings is nan"),
        ({"couplings": []}, ValueError, "couplings must be"),
        ({"couplings": "normal"}, ValueError, "couplings is 'normal'"),
        ({"fields": lambda rng, size: 1.0}, ValueError, "fields must return"),
        ({"fields": lambda rng, size: np.full(size, np.inf)}, ValueError, "draws of fields"),
        ({"beta": [1, -1]}, ValueError, r"beta\[1\] is -1"),
        ({"beta": math.inf}, ValueError, "beta is inf"),
        ({"beta": []}, ValueError, "beta must be"),
        ({"p": 1}, ValueError, "p must be"),
        ({"start": "hot"}, ValueError, "start must be"),
        ({"populations": 1}, ValueError, "populations"),
        ({"max_sweeps": 10}, ValueError, "max_sweeps"),
        ({"size": 10**13}, cv.TooLargeError, "lower size"),
    ],
)
def test_bad_arguments_are_named(options, error, message):
    with pytest.raises(error, match=message):
        solve(**{"degrees": 3} | options)
