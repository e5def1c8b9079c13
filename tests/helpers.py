"""Inputs and comparisons that several test files share.

Compiling takes most of the tests' time, so they reuse a few shapes where they can.
"""

import json
from contextlib import contextmanager
from pathlib import Path

import jax
import numpy as np

import jaxgm as gm
from experiments import families
from jaxgm._linalg.methods import on_cpu
from jaxgm._runtime.sizes import lane_count

CASES = json.loads((Path(__file__).parent / "data/fisher_rao_cases.json").read_text())
S = np.array([[2.0, 1.0], [1.0, 2.0]])


@contextmanager
def compilations():
    seen = []

    def listen(event, _, **details):
        if event.endswith("backend_compile_duration"):
            seen.append(details)

    jax.monitoring.register_event_duration_secs_listener(listen)
    try:
        yield seen
    finally:
        jax.monitoring.unregister_event_duration_listener(listen)


def past_a_chunk(k):
    """A number of items. An accelerator's chunks are too large to check item by item."""
    return 3 + (lane_count(k * k) if on_cpu() else 256 if k <= 8 else 16)


def wishart(seed, n, k, dtype=np.float64):
    return gm.Gaussian(
        *(a.astype(dtype) for a in families.wishart(np.random.default_rng(seed), n, k))
    )


def mixture(weights, means, covariances):
    return gm.Mixture(weights, gm.Gaussian(means, covariances))


def mixtures(seed, n, m, k, dtype=np.float64):
    arrays = families.mixtures(np.random.default_rng(seed), n, m, k)
    return mixture(*(a.astype(dtype) for a in arrays))


def pair(arrays):
    return gm.Gaussian(*arrays[:2]), gm.Gaussian(*arrays[2:])


def standard(k):
    return gm.Gaussian(np.zeros(k), np.eye(k))


def centred(cov):
    return gm.Gaussian(np.zeros(len(cov), np.asarray(cov).dtype), cov)


def close(actual, expected, rtol=1e-12, atol=0.0):
    """Leaf by leaf. NaN never passes."""
    if isinstance(expected, gm.Gaussian | gm.Tangent | gm.Mixture | tuple):
        for a, e in zip(jax.tree.leaves(actual), jax.tree.leaves(expected), strict=True):
            close(a, e, rtol, atol)
    else:
        np.testing.assert_allclose(actual, expected, rtol, atol, equal_nan=False)


def repeated(actual, expected):
    """To the bit, except on a GPU, where the order of a sum varies between runs and shapes."""
    close(actual, expected, 0 if on_cpu() else 1e-12)


def slope(f, x, direction, step=1e-4):
    """The derivative of f along `direction`, by a fourth-order central difference."""
    a, b, c, d = (np.asarray(f(x + t * step * direction)) for t in (-2, -1, 1, 2))
    return (a - 8 * b + 8 * c - d) / (12 * step)


def unpack(x, k):
    """A mean and a symmetric matrix from k + k² free numbers."""
    matrix = x[k:].reshape(k, k)
    return x[:k], (matrix + matrix.T) / 2


def two_gaussians(x, k):
    return tuple(gm.Gaussian(*unpack(half, k)) for half in x.reshape(2, -1))


def awkward_points(k):
    """Arguments for `two_gaussians`, by name: where derivatives through eigenvectors go wrong."""
    rng = np.random.default_rng(k)
    (a, b), (s, t) = families.wishart(rng, 2, k)
    zero, unit = np.zeros(k), np.eye(k)
    points = {
        "ordinary": (a, s + unit, b, t + unit),
        "equal covariances": (a, s + unit, b, s + unit),
        "repeated eigenvalues": (zero, unit, b, 2 * unit),
        "nearly repeated": (zero, unit, b, 2 * unit + 1e-9 * t),
        "repeated to 1e-4": (zero, unit, b / 100, 2 * unit + 1e-4 * t),
        "equal": (a, s + unit, a, s + unit),
    }
    return {name: np.concatenate([np.ravel(x) for x in parts]) for name, parts in points.items()}
