"""How far is each function from mpmath, by dtype, distance and condition number?

    python -m experiments.accuracy [--pairs 30]

Inputs are rounded to the dtype first, and mpmath takes the rounded numbers as exact.
"""

import argparse

import jax
import numpy as np

import jaxgm as gm
from experiments import families, reference
from jaxgm._geometry.fisher_rao.geodesics import find

K = 3
DISTANCES = {
    np.float64: (1e-9, 1e-3, 1, 10, 20, 30, 40, 50, 60),
    np.float32: (1e-3, 1, 5, 10, 15, 20, 25, 30),
}
CONDITIONS = {np.float64: (1e2, 1e4, 1e8, 1e12), np.float32: (1e2, 1e4, 1e6)}


@jax.jit
def build(mean_p, cov_p, mean_q, cov_q):
    """Traced, so that a covariance that the dtype cannot hold gives NaN."""
    return gm.Gaussian(mean_p, cov_p), gm.Gaussian(mean_q, cov_q)


def draw(rng, n, distance, condition, dtype):
    """n pairs within 15% of `distance`, the worse conditioned within 100 of `condition`."""
    kept = [np.empty((0, K)), np.empty((0, K, K))] * 2
    for _ in range(50):
        m = 2000
        pair = families.nearby(
            rng, m, K, distance * rng.uniform(0.85, 1.5, m), condition ** rng.uniform(0.3, 1, m)
        )
        pair = [((a + a.mT) / 2 if a.ndim == 3 else a).astype(dtype).astype(float) for a in pair]
        values = np.linalg.eigvalsh([pair[1], pair[3]])
        worst = (values[..., -1] / np.maximum(values[..., 0], 1e-99)).max(0)
        near = gm.bounds(*build(*pair))[0]
        fits = (worst <= condition) & (worst > condition / 100) & (abs(near / distance - 1) < 0.15)
        kept = [np.r_[old, new[fits]][:n] for old, new in zip(kept, pair, strict=True)]
        if len(kept[0]) == n:
            return kept
    return None


def twists(pair):
    """Of the float64 solutions, for mpmath to start from. Zero where rounding has lost them."""
    p, q = build(*pair)
    lifted = np.asarray(jax.jit(find, static_argnums=2)(p, q, 1e-10).geodesic.lifted)
    product = np.linalg.solve(p.chol, q.chol) @ lifted.mT
    return np.where(abs(product).max((1, 2), keepdims=True) < 1e16, product - product.mT, 0)


def exact_distances(pair):
    """By mpmath's Newton method. NaN where that does not converge."""
    distances = []
    for *one, twist in zip(*pair, twists(pair), strict=True):
        try:
            distances.append(reference.fisher_rao(*one, twist=twist))
        except ArithmeticError:
            distances.append(np.nan)
    return np.array(distances)


def cell(values, errors):
    missing = np.isnan(values).mean()
    if missing == 1:
        return "NaN"
    return f"{np.nanmax(errors):.0e}" + (f" ({missing:.0%} NaN)" if missing else "")


def table(title, columns, rows):
    print(f"\n| {title} | " + " | ".join(columns) + " |\n" + "|---" * (len(columns) + 1) + "|")
    for label, cells in rows:
        print(f"| {label} | " + " | ".join(cells) + " |", flush=True)


def distance_rows(rng, n, dtype):
    for distance in DISTANCES[dtype]:
        cells = []
        for condition in CONDITIONS[dtype]:
            pair = draw(rng, n, distance, condition, dtype)
            if pair is None:
                cells.append("")
                continue
            d = np.asarray(gm.fisher_rao(*build(*(a.astype(dtype) for a in pair))), float)
            cells.append(cell(d, abs(d / exact_distances(pair) - 1)))
        yield f"{distance:g}", cells


def far_mean_rows(rng, n):
    """For each dtype, the errors in d and in `log`, the second in Fisher length over d."""
    for deviations in 1e2, 1e3, 1e6, 1e12:
        cells = []
        for dtype in np.float64, np.float32:
            pair = families.far_means(rng, n, K, deviations, 1e4)
            pair = [
                ((a + a.mT) / 2 if a.ndim == 3 else a).astype(dtype).astype(float) for a in pair
            ]
            ends = zip(*pair, twists(pair), strict=True)
            d, v, b = map(
                np.array, zip(*(reference.log(*x, twist=t) for *x, t in ends), strict=True)
            )
            p, q = build(*(a.astype(dtype) for a in pair))
            found, tangent = np.asarray(gm.fisher_rao(p, q), float), gm.log(p, q)
            chol = np.linalg.cholesky(pair[1])
            miss = gm.Tangent._unchecked(
                tangent.mean - np.matvec(chol, v), tangent.cov - chol @ b @ chol.mT
            )
            errors = abs(found / d - 1), np.asarray(gm.norm(build(*pair)[0], miss)) / d
            cells += [cell(x, x) for x in errors]
        yield f"{deviations:.0e}", cells


def closed_form_rows(rng, n, cases):
    cells = {}
    for dtype, condition in cases:
        pair = draw(rng, n, 3, condition, dtype)
        exact = [reference.closed_forms(*one) for one in zip(*pair, strict=True)]
        for name in exact[0]:
            value = np.asarray(getattr(gm, name)(*build(*(a.astype(dtype) for a in pair))), float)
            truth = np.array([e[name] for e in exact])
            cells.setdefault(f"`{name}`", []).append(
                cell(value, abs(value - truth) / np.maximum(abs(truth), name == "log_overlap"))
            )
    return cells.items()


def exp_rows(rng, n):
    for length in 1, 5, 10, 15, 20, 30, 40, 60:
        v, b = (
            rng.standard_normal((n, K)) * 10 ** rng.uniform(-3, 1, (n, 1)),
            rng.standard_normal((n, K, K)),
        )
        scale = length / np.sqrt((v * v).sum(1) + ((b + b.mT) ** 2).sum((1, 2)) / 2)[:, None]
        v, b = np.float32(v * scale), np.float32((b + b.mT) * scale[..., None])
        truth = map(np.array, zip(*map(reference.exp, v, b), strict=True))
        mean, chol = truth
        cells = []
        for dtype in np.float64, np.float32:
            q = gm.exp(gm.Gaussian(np.zeros(K, dtype), np.eye(K, dtype=dtype)), gm.Tangent(v, b))
            ours, exact = (
                np.concatenate([q.chol, q.mean[..., None]], 2),
                np.concatenate([chol, mean[..., None]], 2),
            )
            errors = np.linalg.norm(ours - exact, axis=(1, 2)) / np.linalg.norm(exact, axis=(1, 2))
            cells.append(cell(errors, errors))
        yield length, cells


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--pairs", type=int, default=30, help="in each cell")
    n, rng = parser.parse_args().pairs, np.random.default_rng(0)
    jax.config.update("jax_enable_x64", True)
    table("length of the geodesic", ["float64", "float32"], exp_rows(rng, n))
    for dtype, conditions in CONDITIONS.items():
        columns = [f"condition {c:.0e}" for c in conditions]
        table(f"{dtype.__name__}, distance", columns, distance_rows(rng, n, dtype))
    columns = [f"{dtype}, {what}" for dtype in ("float64", "float32") for what in ("d", "`log`")]
    table("deviations apart", columns, far_mean_rows(rng, n))
    cases = [(np.float64, 1e2), (np.float64, 1e8), (np.float32, 1e2), (np.float32, 1e4)]
    columns = [f"{dtype.__name__}, {condition:.0e}" for dtype, condition in cases]
    table("function", columns, closed_form_rows(rng, n, cases))


if __name__ == "__main__":
    main()
