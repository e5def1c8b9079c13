"""A program that checks sharded results against those of one device. test_devices.py runs it.

python -m tests.on_many_devices [PORT PROCESS]
"""

import gc
import sys
from functools import partial

import jax
import numpy as np
from jax.experimental import multihost_utils
from jax.sharding import AxisType, NamedSharding, PartitionSpec
from jaxlib import _jax

import jaxgm as gm
from experiments import families
from tests.helpers import close, mixtures, wishart


def whole(tree):
    return multihost_utils.process_allgather(tree, tiled=True)


def check(mesh, metric):
    def spread(x):
        return jax.make_array_from_callback(
            x.shape, NamedSharding(mesh, PartitionSpec(mesh.axis_names)), x.__getitem__
        )

    def local(tree):
        return jax.tree.map(np.asarray, tree)

    arrays = families.wishart(np.random.default_rng(0), 600, 2)
    xs, ys = local(gm.Gaussian(*arrays)), local(wishart(1, 203, 2))
    sharded, expected = gm.Gaussian(*map(spread, arrays)), gm.pairwise(metric, xs, ys)
    table = gm.pairwise(metric, sharded, ys)
    assert table.addressable_shards[0].data.shape == (150, 203)
    close(whole(table), expected)
    close(whole(gm.pairwise(gm.kl, ys, xs, mesh=mesh)), gm.pairwise(gm.kl, ys, xs))
    close(gm.nearest(metric, xs, ys, 60, mesh=mesh), gm.nearest(metric, xs, ys, 60), 0)
    close(gm.nearest(metric, ys, sharded, 3), gm.nearest(metric, ys, xs, 3), 0)

    points = np.random.default_rng(0).standard_normal((1000, 2))
    state = whole(gm.fit.init(jax.random.key(0), spread(points), 3))
    close(whole(gm.fit.step(state, spread(points))), gm.fit.step(state, points), 1e-10)
    close(whole(gm.fit.step(state, points[1:], mesh=mesh)), gm.fit.step(state, points[1:]), 1e-10)
    one, x = local(wishart(2, 1, 3)[0]), np.random.default_rng(0).standard_normal((600, 3))
    close(whole(one.log_prob(spread(x))), one.log_prob(x))
    if jax.process_count() > 1:  # To save compiling, the rest is left to the run with one process.
        return

    close(whole(jax.vmap(gm.kl, (0, None))(sharded, ys[0])), gm.kl(xs, ys[0]))
    slope = jax.jit(jax.grad(lambda p, q: gm.wasserstein(p, q).sum(), (0, 1)))
    close(whole(slope(sharded, ys[0])), slope(xs, ys[0]), 1e-10)
    a = local(mixtures(0, 6, 2, 2))
    close(
        whole(gm.pairwise(gm.mixtures.cauchy_schwarz, a, mesh=mesh)),
        gm.pairwise(gm.mixtures.cauchy_schwarz, a),
        atol=1e-14,
    )

    def loss(xs, mesh):
        return (
            gm.pairwise(gm.kl, xs, ys, mesh=mesh).sum()
            + gm.nearest(gm.kl, xs, ys, 2, mesh=mesh)[0].sum()
        )

    gradient = jax.jit(jax.grad(loss), static_argnums=1)
    close(whole(gradient(sharded, mesh)), gradient(xs, None), 1e-10)


def check_the_users_own_sharding(mesh):
    """Inside `shard_map`, and on explicitly sharded arrays, against the host's pieces."""
    key, rows = jax.random.key(0), PartitionSpec("x")
    args = wishart(0, 1200, 2), wishart(1, 1200, 2), mixtures(0, 4, 3, 2), mixtures(1, 4, 3, 2)

    def in_both(p, q, a, b):
        slope = jax.grad(lambda p: gm.kl(p, q).sum())(p)
        plan, merged = gm.mixtures.transport_plan(a, b), gm.mixtures.reduce(a, 2)
        return slope, plan, merged, gm.barycenter(a.components, metric=gm.kl)

    def in_a_map(p, q, a, b):
        return gm.fisher_rao(p, q), gm.wasserstein(p, q), gm.pairwise(gm.kl, p, args[1][:2])

    def explicitly(p, q, a, b):
        return gm.Gaussian.from_samples(p.mean), p.sample(key, 2), a.sample(key)

    both, *expected = (f(*args) for f in (in_both, in_a_map, explicitly))
    sharded = jax.device_put(args, NamedSharding(mesh, rows))
    with jax.set_mesh(mesh):
        mapped = jax.shard_map(lambda *x: (in_both(*x), in_a_map(*x)), out_specs=rows)
        found = *jax.jit(mapped)(*sharded), in_both(*sharded), explicitly(*sharded)
        shots = jax.eval_shape(gm.shoot, *sharded[:2]).distance
    close(found, (both, expected[0], both, expected[1]), 1e-10, 1e-13)
    assert shots.sharding.spec == rows


def check_placement(device):
    p = jax.device_put(wishart(0, 9, 2), device)
    centre = gm.barycenter(p, metric=gm.kl)
    results = gm.pairwise(gm.kl, p), gm.kl(p, p[0]), gm.nearest(gm.kl, p, p, 2), p[1:], centre
    assert all(leaf.devices() == {device} for leaf in jax.tree.leaves(results))


def main(port=None, process=None):
    gc.set_threshold(100_000)  # As in conftest.py.
    jax.config.update("jax_enable_x64", True)
    jax.config.update("jax_platforms", "cpu")
    jax.config.update("jax_num_cpu_devices", 2 if port else 4)
    if port:
        # JAX has no setting for where Gloo listens. It would use the address of the host's name.
        _jax.make_gloo_tcp_collectives = partial(
            _jax.make_gloo_tcp_collectives, hostname="127.0.0.1"
        )
        address = f"127.0.0.1:{port}"
        jax.distributed.initialize(address, 2, int(process), coordinator_bind_address=address)
    # The solver compiles for each device. Processes add nothing that depends on the metric.
    check(jax.make_mesh((4,), ("devices",), (AxisType.Auto,)), gm.kl if port else gm.fisher_rao)
    if not port:
        check(jax.make_mesh((2, 2), ("x", "y"), (AxisType.Explicit,) * 2), gm.kl)
        check_the_users_own_sharding(jax.make_mesh((2, 2), ("x", "y"), (AxisType.Explicit,) * 2))
        check_placement(jax.devices()[1])
    print("The results agree.")


if __name__ == "__main__":
    main(*sys.argv[1:])
