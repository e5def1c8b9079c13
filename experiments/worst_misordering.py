"""How badly can D misorder two pairs?

python -m experiments.worst_misordering

From p = N(0, I), gradient ascent looks for a q and an r that D calls equally far, and whose exact
distances differ by the largest factor. The factor is at least what it finds.
"""

import jax
import jax.numpy as jnp
import numpy as np
import optax

import jaxgm as gm
from experiments import families
from experiments.benchmarks.timing import header, row

STARTS, STEPS, PENALTY = 64, 1500, 30


def ascend(k, levels):
    """For each level of D, Gaussians near it with the least and the greatest exact distance."""
    p = gm.Gaussian(np.zeros(k), np.eye(k))
    sign, level = np.array([1, -1])[:, None, None], np.array(levels)[None, :, None]
    optimizer = gm.riemannian(optax.adam(optax.cosine_decay_schedule(0.05, STEPS)))

    def loss(q):
        big, exact = gm.dodson(p, q), gm.fisher_rao(p, q)
        return (sign * jnp.log(exact / big) + PENALTY * jnp.log(big / level) ** 2).sum()

    def step(state, _):
        updates, memory = optimizer.update(jax.grad(loss)(state[0]), state[1], state[0])
        return (optax.apply_updates(state[0], updates), memory), None

    start = gm.Gaussian(*families.wishart(np.random.default_rng(k), STARTS, k))
    start = jax.tree.map(lambda x: jnp.broadcast_to(x, (2, len(levels), *x.shape)), start)
    (q, _), _ = jax.lax.scan(step, (start, optimizer.init(start)), length=STEPS)
    big, exact = np.asarray(gm.dodson(p, q)), np.asarray(gm.fisher_rao(p, q))
    best = np.nanargmin(sign * exact / big, -1)[..., None]
    shares = np.asarray(gm.mean_distance(p, q)) / big
    return (np.take_along_axis(x, best, -1)[..., 0] for x in (big, exact, shares))


def main():
    jax.config.update("jax_enable_x64", True)
    header("k", "D to q", "d to q", "Dµ's share", "D to r", "d to r", "Dµ's share", "factor")
    for k in 2, 3:
        big, exact, share = ascend(k, (1.0, 3.0, 10.0, 30.0))
        for i in range(big.shape[1]):
            cells = [
                c
                for j in (0, 1)
                for c in (f"{big[j, i]:.2f}", f"{exact[j, i]:.2f}", f"{share[j, i]:.0%}")
            ]
            row(k, *cells, f"{(exact[1, i] / big[1, i]) / (exact[0, i] / big[0, i]):.2f}")


if __name__ == "__main__":
    main()
