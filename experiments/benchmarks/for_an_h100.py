"""What would an H100 launch for `jax.jit(fisher_rao)`? This needs jax[cuda13], but no card.

python -m experiments.benchmarks.for_an_h100

Nothing runs, so it gives counts and memory, never a time. It exits with 1 if a target is missed.
"""

import os
import re
from unittest import mock

import jax
from jax.experimental import topologies

import jaxgm as gm
from experiments.benchmarks.timing import header, row
from jaxgm._linalg.registers import marking

# NVIDIA's figures for the card, as XLA takes them.
H100 = """
platform_name: "CUDA"  device_description_str: "NVIDIA H100 80GB HBM3"
runtime_version { major: 13 }  dnn_version_info { major: 9 minor: 7 }
gpu_device_info {
  cuda_compute_capability { major: 9 }  core_count: 132  fpus_per_core: 128  clock_rate_ghz: 1.98
  device_memory_size: 84929347584  memory_bandwidth: 3352320000000  l2_cache_size: 52428800
  threads_per_warp: 32  threads_per_block_limit: 1024  threads_per_core_limit: 2048
  registers_per_block_limit: 65536  registers_per_core_limit: 65536
  shared_memory_per_block: 49152  shared_memory_per_block_optin: 232448
  shared_memory_per_core: 233472
  block_dim_limit_x: 2147483647  block_dim_limit_y: 65535  block_dim_limit_z: 65535
}
"""
MOST_KERNELS, MOST_SCRATCH = 40, 400  # At k = 3: before the leftovers, and in bytes a pair.
ONE_AT_A_TIME = "gesvd", "sytrd", "orgqr"  # cuSOLVER loops over the batch for these.


def compiled(k, pairs):
    card = topologies.get_topology_desc(platform="cuda", target_config=H100, topology="1x1x1")
    place = jax.NamedSharding(jax.sharding.Mesh(card.devices, ("card",)), jax.P())
    shapes = (pairs, k), (pairs, k, k)
    p = gm.Gaussian._unchecked(*(jax.ShapeDtypeStruct(s, "f", sharding=place) for s in shapes))
    return jax.jit(gm.fisher_rao).lower(p, p).compile()


def kernels(text):
    return text.count(" fusion(") + text.count(" custom-call(")


def open_loops(text):
    return text.count(" while(") - text.count("known_trip_count")


def account(k, pairs):
    text = (program := compiled(k, pairs)).as_text()
    scratch = program.memory_analysis().temp_size_in_bytes // pairs
    always = text[text.index("\nENTRY ") :]  # What is under no loop and no condition.
    calls = sorted(set(re.findall(r'custom_call_target="([^"]+)"', text)))
    counts = (f"{count(always)} of {count(text)}" for count in (kernels, open_loops))
    row(k, f"{pairs:,}", *counts, f"{scratch:,} B", ", ".join(f"`{name}`" for name in calls))
    if k == 3:
        return (
            kernels(always) <= MOST_KERNELS and not open_loops(always) and scratch <= MOST_SCRATCH
        )
    return not any(routine in name for name in calls for routine in ONE_AT_A_TIME)


def main():
    os.environ["JAX_SKIP_CUDA_CONSTRAINTS_CHECK"] = "1"
    header("k", "pairs", "kernels at the top", "loops of unknown length", "scratch a pair", "calls")
    with (
        mock.patch.object(jax, "default_backend", return_value="gpu"),
        mock.patch.object(marking, "_has_hopper", return_value=True),
    ):
        met = [account(k, pairs) for k, pairs in ((3, 2**18), (16, 2**14), (64, 2**10))]
    raise SystemExit(int(not all(met)))


if __name__ == "__main__":
    main()
