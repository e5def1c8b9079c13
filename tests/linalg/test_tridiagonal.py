"""Spectral measures by the QR method, against the spectra that made the matrices."""

from functools import partial

import jax
import numpy as np
import pytest

from experiments import families
from jaxgm._linalg import tridiagonal
from tests.helpers import close

K, N = 7, 40


def awkward(k=K):
    """Spectra that are even, graded, clustered and repeated. Some matrices are already diagonal."""
    rng = np.random.default_rng(0)
    even = rng.uniform(-1, 1, (N, k))
    kinds = even, 10 ** (6 * even), np.round(even) + 1e-9 * even, np.round(even)
    values, axes = np.choose(np.arange(N)[:, None] % 4, kinds), families.rotations(rng, N, k)
    along = rng.standard_normal((N, k)) * (rng.random((N, k)) < 0.8)
    axes[:8], along[8] = np.eye(k), 0
    lanes = (axes * values[:, None]) @ axes.mT, (axes @ along[..., None])[..., 0]
    return [np.moveaxis(a, 0, -1) for a in lanes], values.T, along.T


@pytest.mark.parametrize(("on_cpu", "k"), [(True, K), (False, K), (True, 30), (True, 40)])
def test_the_measure_has_the_right_values_and_moments(on_cpu, k, monkeypatch):
    monkeypatch.setattr(tridiagonal, "on_cpu", lambda: on_cpu)
    arguments, values, along = awkward(k)
    found, weights = np.array(jax.jit(partial(tridiagonal.measure))(*arguments))
    size = abs(values).max(0)
    close(np.sort(found, 0) / size, np.sort(values, 0) / size, 0, 1e-14 * k / K)
    for n in range(2 * K):
        moments = (weights**2 * (found / size) ** n).sum(0)
        close(moments, (along**2 * (values / size) ** n).sum(0), 0, 1e-12 * k / K)


def test_a_tridiagonal_matrix_has_the_same_spectrum_on_an_accelerator(monkeypatch):
    diagonal, off = np.full((K, 2), 2.0), np.ones((K - 1, 2))
    angles = np.arange(1, K + 1) * np.pi / (K + 1)
    monkeypatch.setattr(tridiagonal, "on_cpu", lambda: False)
    values, first = (np.asarray(a)[:, 0] for a in tridiagonal.spectrum(diagonal, off))
    close(np.sort(values), 2 - 2 * np.cos(angles))
    close(first[np.argsort(values)] ** 2, 2 * np.sin(angles) ** 2 / (K + 1))


def test_a_lane_does_not_feel_its_neighbours_and_a_multiple_of_i_is_exact():
    (a, vector), _, _ = awkward()
    measure, other = jax.jit(tridiagonal.measure), a.copy()
    other[..., 0], other[..., 1], other[..., 2] = np.nan, np.inf, 0.3 * np.eye(K)
    before, after = np.array(measure(a, vector)), np.array(measure(other, vector))
    assert (before[..., 3:] == after[..., 3:]).all()
    assert np.isnan(after[0, :, :2]).all()
    assert (after[0, :, 2] == 0.3).all()
