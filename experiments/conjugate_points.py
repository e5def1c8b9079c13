"""How near can two Gaussians be, and have several geodesics?

    python -m experiments.conjugate_points [--dims 2 3 4] [--starts 8]

Where the exponential map has no singular point over a region that is simply connected, one geodesic
reaches each Gaussian in it. The singular points are the *conjugate* ones. This follows geodesics
from N(0, I) to theirs, in NumPy, and turns the velocity until the reach ‖μ‖ ‖μ/b‖ is least.
"""

import argparse
from functools import cache

import numpy as np
from scipy.linalg import solve_triangular
from scipy.optimize import brentq, minimize

TIMES = np.linspace(2, 30, 29)  # The speed is 1, so these are lengths.


def generator(v, b):
    """Eriksen's A."""
    k = len(v)
    a = np.zeros((2 * k + 1, 2 * k + 1))
    a[:k, :k], a[k + 1 :, k + 1 :], a[k] = -b, b, np.r_[v, 0, -v]
    a[:, k] = a[k]
    return a


@cache
def coordinates(k):
    """The places in exp(A) of Σ⁻¹ and Σ⁻¹μ, and A for each coordinate of the velocity."""
    rows, columns = (x[:-1] for x in np.triu_indices(k + 1))
    units = np.zeros((len(rows), k + 1, k + 1))
    units[range(len(rows)), rows, columns] = units[range(len(rows)), columns, rows] = 1
    return rows, columns, np.array([generator(u[k, :k], u[:k, :k]) for u in units])


def conjugate_reach(velocity):
    """The least reach at a conjugate point of the geodesic, for v and the diagonal of B."""
    v, b = velocity.reshape(2, -1)
    k, (rows, columns, directions) = len(v), coordinates(len(v))
    rates, modes = np.linalg.eigh(generator(v, np.diag(b)) / np.sqrt(v @ v + b @ b / 2))
    changes, gaps = modes.T @ directions @ modes, (rates[:, None] - rates) / 2

    def factored(t):
        """The top rows of exp(tA / 2), as rᵀ qᵀ. Then rᵀr begins with Σ⁻¹ and Σ⁻¹μ."""
        q, r = np.linalg.qr((modes[: k + 1] * np.exp(t * rates / 2)).T)
        return q * np.sign(np.diag(r)), r

    def determinant(t):
        """A root of that of the Jacobian, by the Daleckii-Krein formula, with the end whitened."""
        ratio = np.where(gaps == 0, t, np.sinh(t * gaps) / np.where(gaps == 0, 1, gaps))
        q, _ = factored(t)
        sign, size = np.linalg.slogdet((q.T @ (ratio * changes) @ q)[:, rows, columns])
        return sign * np.exp(size / len(rows))

    def reach(t):
        _, r = factored(t)
        return np.linalg.norm(r[:k, k]) * np.linalg.norm(solve_triangular(r[:k, :k], r[:k, k]))

    signs = np.sign([determinant(t) for t in TIMES])
    brackets = np.flatnonzero(signs[1:] != signs[:-1])
    return min((reach(brentq(determinant, *TIMES[i : i + 2])) for i in brackets), default=np.inf)


def least_reach(rng, k):
    """From the best of a few hundred random velocities."""
    draws = rng.standard_normal((300, 2 * k)) * np.exp(rng.normal(0, 1, (300, 2 * k)))
    found = minimize(
        lambda velocity: min(np.log(conjugate_reach(velocity)), 99),
        min(draws, key=conjugate_reach),
        method="Nelder-Mead",
        options={"adaptive": True, "maxfev": 600 * k, "fatol": 1e-5, "xatol": 1e-3},
    )
    return np.exp(found.fun)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--dims", type=int, nargs="+", default=range(2, 9))
    parser.add_argument("--starts", type=int, default=8)
    args, rng = parser.parse_args(), np.random.default_rng(0)
    for k in args.dims:
        reaches = sorted(least_reach(rng, k) for _ in range(args.starts))
        print(f"k = {k}:", *(f"{reach:.2f}" for reach in reaches), flush=True)


if __name__ == "__main__":
    main()
