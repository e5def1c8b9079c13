"""What decides a kernel's method: the order of the matrix, the back end and the precision."""

from functools import partial

import jax
import jax.numpy as jnp

# By default an accelerator multiplies matrices to three digits. These use full precision.
precise_matmul = partial(jnp.matmul, precision="highest")
precise_einsum = partial(jnp.einsum, precision="highest")

# Each order is the last for its method.
WRITTEN_SUMS = 5  # A longer sum is one reduction, which is as fast and compiles sooner.
FUSED_SUMS = 32  # XLA stores every term of a longer sum first, so up to four parts are sooner.
JACOBI_EIGH = 7  # LAPACK overtakes Jacobi sooner on a symmetric matrix than on a general one.
ELIMINATION = 12  # A solve or a factor has kernels for each row. More take too long to compile.
UNROLLED = 16  # Past this, BLAS and LAPACK beat products and Jacobi rotations across the lanes.
ROW_LOOPS = 24  # Past this, LAPACK factors, or solves for a vector, sooner than a loop on lanes.
REFLECTIONS = 33  # Past this, LAPACK makes a matrix tridiagonal sooner than many lanes do.
JACOBI_SUMS = 2  # Past this, `traces` takes a sum over the spectrum sooner than Jacobi does.
POLYNOMIAL = 64  # Past this, its characteristic polynomial can leave the range of floats.
# In a GPU's registers. Past these, compiling takes too long.
SOLVER_IN_REGISTERS, SWEEPS_IN_REGISTERS = 5, 8


def on_cpu() -> bool:
    return jax.default_backend() == "cpu"
