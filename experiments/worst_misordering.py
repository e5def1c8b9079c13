"""How badly can D misorder two pairs?

python -m experiments.worst_misordering

From p = N(0, I), gradient descent looks for the nearest q that has a given D. No Gaussian with
that D is farther than one that differs in covariance alone, for which d = D. So the two are level
by D, and their exact distances differ by the factor D / d, or more if the best q is missed.
"""

import jax
import jax.numpy as jnp
import numpy as np
import optax

import jaxgm as gm
from experiments import families
from experiments.benchmarks.timing import header, row

STARTS, STEPS, PENALTY = 16, 1500, 30


def descend(k, levels):
    """For each level of D, Gaussians near it with the least exact distance."""
    p = gm.Gaussian(np.zeros(k), np.eye(k))
    level = np.array(levels)[:, None]
    optimizer = gm.riemannian(optax.adam(optax.cosine_decay_schedule(0.05, STEPS)))

    def loss(q):
        big, exact = gm.dodson(p, q), gm.fisher_rao(p, q)
        return (jnp.log(exact / big) + PENALTY * jnp.log(big / level) ** 2).sum()

    def step(state, _):
        updates, memory = optimizer.update(jax.grad(loss)(state[0]), state[1], state[0])
        return (optax.apply_updates(state[0], updates), memory), None

    start = gm.Gaussian(*families.wishart(np.random.default_rng(k), STARTS, k))
    start = jax.tree.map(lambda x: jnp.broadcast_to(x, (len(levels), *x.shape)), start)
    (q, _), _ = jax.lax.scan(step, (start, optimizer.init(start)), length=STEPS)
    big, exact = np.asarray(gm.dodson(p, q)), np.asarray(gm.fisher_rao(p, q))
    best = np.nanargmin(exact / big, -1)[..., None]
    shares = np.asarray(gm.mean_distance(p, q)) / big
    return (np.take_along_axis(x, best, -1)[..., 0] for x in (big, exact, shares))


def main():
    jax.config.update("jax_enable_x64", True)
    header("k", "D", "least d", "Dµ's share of D", "factor")
    for k in 2, 5:
        for big, exact, share in zip(*descend(k, (0.1, 1.0, 3.0, 10.0, 30.0)), strict=True):
            row(k, f"{big:.2f}", f"{exact:.3f}", f"{share:.0%}", f"{big / exact:.2f}")


if __name__ == "__main__":
    main()
