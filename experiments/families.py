"""Random inputs for the experiments and the tests, as NumPy arrays."""

import numpy as np


def wishart(rng, n, k):
    """Standard normal means, and Wishart covariances with 2k + 2 degrees of freedom and mean I."""
    a = rng.standard_normal((n, k, 2 * k + 2))
    return rng.standard_normal((n, k)), a @ a.mT / (2 * k + 2)


def mixtures(rng, n, m, k):
    """n mixtures of m components from `wishart`, with weights uniform on the simplex."""
    means, covariances = wishart(rng, n * m, k)
    return rng.dirichlet(np.ones(m), n), means.reshape(n, m, k), covariances.reshape(n, m, k, k)


def separated_centres(rng, count, dim, layout, gap=8.0):
    """Centres at least `gap` apart: on a "lattice", "packed" at random, or "loose"."""
    if layout == "lattice":
        if dim >= count:  # A simplex: every pair is at the least distance.
            return gap / 2**0.5 * np.eye(count, dim) @ rotations(rng, 1, dim)[0]
        axes = min(dim, int(np.ceil(np.log2(count))))
        side = int(np.ceil(count ** (1 / axes) - 1e-9))
        cells = np.transpose(np.unravel_index(rng.permutation(side**axes)[:count], (side,) * axes))
        return gap * cells @ rotations(rng, 1, dim)[0, :axes]
    centres, reach = [np.zeros(dim)], gap / dim**0.5 * (0.5 if layout == "packed" else 5)
    while len(centres) < count:
        trial = reach * rng.standard_normal(dim)
        if np.linalg.norm(centres - trial, axis=1).min() >= gap:
            centres.append(trial)
        else:
            reach *= 1.005
    return np.array(centres)


def clusters(rng, centres, sizes):
    """Points with unit variance about each centre, shuffled, and their labels."""
    labels = rng.permutation(np.repeat(np.arange(len(centres)), sizes))
    return centres[labels] + rng.standard_normal((len(labels), centres.shape[1])), labels


def rotations(rng, n, k):
    q, r = np.linalg.qr(rng.standard_normal((n, k, k)))
    return q * np.sign(np.diagonal(r, axis1=1, axis2=2))[:, None]


def factors(rng, n, k, condition):
    """F such that F Fᵀ has random axes and, for k > 1, exactly this condition number."""
    exponents = rng.uniform(-0.25, 0.25, (n, k))
    if k > 1:
        exponents[:, :2] = -0.25, 0.25
    return rotations(rng, n, k) * (np.reshape(condition, (-1, 1)) ** exponents)[:, None]


def nearby(rng, n, k, separation, condition):
    """Pairs about `separation` apart. p has the given condition number, and q is a step from p.

    The step is split at random between the mean and the covariance.
    """
    base, mean = factors(rng, n, k, condition), rng.standard_normal((n, k, 1))
    step = rng.standard_normal((n, 2, k)) * rng.dirichlet([0.5, 0.5], n)[..., None]
    step *= np.reshape(separation, (-1, 1, 1)) / np.linalg.norm(step, axis=(1, 2), keepdims=True)
    moved = base @ rotations(rng, n, k) * np.exp(step[:, :1] / np.sqrt(2))
    # Between equal covariances, a Mahalanobis distance of √8 sinh(d / √8) is a distance of d.
    length = np.linalg.norm(step[:, 1], axis=1)[:, None, None]
    shift = step[:, 1, :, None] / length * np.sqrt(8) * np.sinh(length / np.sqrt(8))
    shift = np.where(rng.random((n, 1, 1)) < 0.5, base, moved) @ shift
    mean = base @ mean
    return mean[..., 0], base @ base.mT, (mean + shift)[..., 0], moved @ moved.mT


def unrelated(rng, n, k, max_condition, max_offset):
    """Pairs drawn independently, with log-uniform condition numbers, sizes and offsets."""

    def side():
        size = 10 ** rng.uniform(-1, 1, (n, 1, 1))
        f = size * factors(rng, n, k, max_condition ** rng.random(n))
        return rng.standard_normal((n, k)) * max_offset ** rng.uniform(-0.5, 1, (n, 1)), f @ f.mT

    return *side(), *side()


def across_the_range(rng, n, k, max_distance=30.0, max_condition=1e8):
    """Thirds: close pairs from 1e-9 apart, steps out to `max_distance`, and unrelated pairs."""
    parts = []
    while sum(len(part[0]) for part in parts) < n:
        m = n // 3 + 1
        separation = np.r_[10 ** rng.uniform(-9, 0, m), rng.uniform(1, max_distance, m)]
        stepped = nearby(rng, 2 * m, k, separation, max_condition ** rng.random(2 * m))
        pair = map(
            np.concatenate, zip(stepped, unrelated(rng, m, k, max_condition, 1e3), strict=True)
        )
        pair = list(pair)
        values = np.linalg.eigvalsh(pair[3])
        keep = rng.permutation(np.flatnonzero(values[:, -1] <= 1.01 * max_condition * values[:, 0]))
        parts.append([a[keep] for a in pair])
    return [np.concatenate(arrays)[:n] for arrays in zip(*parts, strict=True)]


def far_means(rng, n, k, deviations, condition):
    """Covariances with this condition number, and means so many of p's deviations apart."""
    a, b, direction = (
        factors(rng, n, k, condition),
        factors(rng, n, k, condition),
        rotations(rng, n, k),
    )
    offset = np.reshape(deviations, (-1, 1)) * (a @ direction)[..., 0]
    return 0 * offset, a @ a.mT, offset, b @ b.mT


def several_geodesics(rng, n, k):
    """Far pairs like the known one with two geodesics: variances shrink and grow, means move."""
    logs = np.sort(rng.uniform(-1, 1, (n, k)), 1)
    logs[:, 0], logs[:, -1] = -1, 1
    scales = np.exp(logs * rng.uniform(3, 4, (n, 1)))
    offset = rng.uniform(10, 20, (n, k)) * np.maximum(scales, 1)
    mean, cov = wishart(rng, n, k)
    frame = np.linalg.cholesky(cov) @ rotations(rng, n, k)
    factor = frame * scales[:, None]
    return mean, cov, mean + (frame @ offset[..., None])[..., 0], factor @ factor.mT


def table(rng, count, dim, rounded, separation=6.0):
    """Clusters as a real table has them, and their labels.

    Their sizes are unequal, and their axes up to 10 : 1, rotated. Each is `separation` deviations
    from its nearest, along the line between their centres. The columns are in units from 1e-6 to
    1e6, and may be `rounded` to about a deviation.
    """
    shapes = factors(rng, count if rng.random() < 0.7 else 1, dim, rng.uniform(1, 10) ** 2)
    shapes = np.broadcast_to(shapes, (count, dim, dim)) * 2 ** rng.uniform(-0.5, 0.5, (count, 1, 1))
    centres, reach = [np.zeros(dim)], 1.0
    while len(centres) < count:
        trial = reach * rng.standard_normal(dim)
        lines = np.array(centres)[:, None] - trial
        pair = shapes[: len(centres)], shapes[len(centres)]
        deviations = np.maximum(*(np.linalg.norm(lines @ shape, axis=(1, 2)) for shape in pair))
        if ((lines**2).sum((1, 2)) >= separation * deviations).all():
            centres.append(trial)
        else:
            reach *= 1.005
    sizes = max(25, 3 * dim) * rng.choice([1, 2, 4]) * 4 ** rng.random(count)
    labels = rng.permutation(np.repeat(np.arange(count), sizes.astype(int)))
    x = np.array(centres)[labels]
    for k, shape in enumerate(shapes):
        x[labels == k] += rng.standard_normal(((labels == k).sum(), dim)) @ shape.T
    if rounded:
        step = np.sqrt((shapes**2).sum(2).mean(0)) * rng.uniform(0.7, 1.2, dim)
        x = np.round(x / step) * step
    return (x + 20 * rng.standard_normal(dim)) * 10 ** rng.uniform(-6, 6, dim), labels
