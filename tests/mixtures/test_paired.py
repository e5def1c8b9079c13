from functools import partial

import jax
import numpy as np
import pytest
from scipy import linalg, optimize

import jaxgm as gm
from experiments import dodson_paper
from tests.helpers import close, mixture, mixtures, wishart

mx = gm.mixtures
by_position = partial(mx.paired_distance, pairing="position")


def test_dodsons_equations_on_several_dimensions():
    w, v = np.array([0.1, 0.2, 0.7]), np.array([0.5, 0.5, 0])
    ps, qs = ([wishart(seed + i, 3, k)[0] for i, k in enumerate((2, 1, 2))] for seed in (0, 10))
    a, b = gm.Mixture(w, ps), gm.Mixture(v, qs)

    def squared_norm(x, p):
        return x @ np.linalg.solve(p.cov, x)

    of_means = of_covariances = 0
    for wa, wb, p, q in zip(w, v, ps, qs, strict=True):
        delta, logs = np.asarray(p.mean - q.mean), np.log(linalg.eigvalsh(p.cov, q.cov))
        of_means += (wa * squared_norm(delta, p) ** 0.5 + wb * squared_norm(delta, q) ** 0.5) / 2
        of_covariances += (wa + wb) * (logs @ logs / 2) ** 0.5 / 2
    close(mx.mean_distance(a, b), of_means)
    close(mx.covariance_distance(a, b), of_covariances)
    close(mx.dodson(a, b), of_means + of_covariances)

    def phi(w, ps):
        real = w @ [squared_norm(p.mean, p) for p in ps]
        return real**0.5 + 1j * (w @ [np.linalg.norm(p.cov) ** 2 for p in ps]) ** 0.5

    close(mx.project(a), phi(w, ps))
    close(
        mx.projected_distance(a, gm.Mixture([1], qs[:1])), abs(phi(w, ps) - phi(np.ones(1), qs[:1]))
    )
    with pytest.raises(ValueError, match=r"dimensions \(2, 1, 2\) and `b` has \(1, 2, 2\)"):
        mx.dodson(a, gm.Mixture(v, [qs[1], qs[0], qs[2]]))


def test_the_projection_holds_variances_whose_squares_float32_does_not():
    for variance in np.float32([1e-25, 1e25]):
        close(mx.project(mixture([1], [[0]], variance[None, None])).imag, variance, 1e-6)


def test_table_1():
    table = dodson_paper.table(n=2000)
    expected, error = table["D#µ"]
    assert (abs(dodson_paper.PUBLISHED["D#µ"] - expected) < 3 * error).all()
    close(table["D#Σ"][0], np.tile(table["D#Σ"][0][0], (3, 1)))


def path_length(start, end, segments):
    """Minimise the energy of Σ dw²/w + Σ w (dμ² + 2 dσ²)/σ² over polygons in (log w, μ, log σ)."""

    def energy(inner):
        path = jax.numpy.concatenate([start[None], inner.reshape(-1, *start.shape), end[None]])
        middle = (path[1:] + path[:-1]) / 2
        dw, (_, dm, ds) = (
            jax.numpy.diff(jax.nn.softmax(path[:, 0]), axis=0),
            (path[1:] - path[:-1]).swapaxes(0, 1),
        )
        w = jax.nn.softmax(middle[:, 0])
        return (
            segments
            * (dw**2 / w + w * (dm**2 * jax.numpy.exp(-2 * middle[:, 2]) + 2 * ds**2)).sum()
        )

    run = jax.jit(jax.value_and_grad(energy))
    found = optimize.minimize(
        lambda x: jax.tree.map(np.asarray, run(x)),
        np.linspace(start, end, segments + 1)[1:-1].ravel(),
        jac=True,
        method="L-BFGS-B",
        options={"ftol": 1e-15, "gtol": 1e-9, "maxiter": 5000},
    )
    return found.fun**0.5


@pytest.mark.parametrize(("seed", "reach"), [(0, 0.5), (1, 2), (2, 2.5)])
def test_the_closed_form_minimises_path_energy(seed, reach):
    ends = np.random.default_rng(seed).standard_normal((2, 3, 3)) * [[1], [reach], [0.3]]
    a, b = (mixture(np.exp(w), m[:, None], np.exp(2 * s)[:, None, None]) for w, m, s in ends)
    coarse, fine = path_length(*ends, 20), path_length(*ends, 40)
    close(by_position(a, b), (4 * fine - coarse) / 3, 2e-5)


def test_the_closed_form_at_its_extremes():
    def d(w, v, shift, squared=False):
        means = np.array([[0.0], [5.0], [9.0]])
        return by_position(mixture(w, means, [[1]]), mixture(v, means + shift, [[1]]), squared)

    close(d([1, 1, 2], [1, 1, 2], 2**-30), 2**-30, 1e-9)
    close(d([1, 1, 2], [1 + 2**-30, 1 - 2**-30, 2], 0), 2**-30.5, 1e-9)
    close(d([1, 1, 2], [1, 1, 2], 1e3), 2 * np.pi)  # By way of the other components.
    close(d([1, 0, 0], [1, 0, 0], 1), 2**0.5 * np.arccosh(1.25))
    close(jax.hessian(lambda shift: d([1, 1, 2], [1, 1, 2], shift, True))(0.0), 2)
    close(by_position(mixture([1], [[0]], [[1]]), mixture([1], [[1000]], [[1]])), 18.55782992, 1e-9)


@pytest.mark.parametrize(
    ("m", "n"),
    [pytest.param(3, 3, marks=pytest.mark.xdist_group("mixture paired_distance")), (7, 5)],
)
def test_the_best_pairing_is_scipys_assignment(m, n):
    a, b = mixtures(0, 12, m, 2), mixtures(1, 12, n, 2)
    halves = np.asarray(gm.fisher_rao(a.components[:, :, None], b.components[:, None])) / 2
    gains = np.zeros((12, m, m))
    gains[..., :n] = np.sqrt(a.weights[:, :, None] * b.weights[:, None]) * np.cos(halves)
    best = [gain[optimize.linear_sum_assignment(gain, maximize=True)].sum() for gain in gains]
    assert halves.max() < np.pi
    close(mx.paired_distance(a, b), 2 * np.arccos(best), 1e-9)
