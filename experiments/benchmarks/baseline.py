"""The baseline for speed: the exact distance by SciPy's BFGS, one pair at a time.

It minimises 2 Σ asinh² σ(Y) over the twist from one start, with an analytic gradient, as research
code does. It shares no code with jaxgm, so it also checks the values.
"""

import numpy as np
from scipy.linalg import solve_triangular
from scipy.optimize import minimize


def fisher_rao(mean_p, cov_p, mean_q, cov_q):
    k = len(mean_p)
    chol_p = np.linalg.cholesky(cov_p)
    mean = solve_triangular(chol_p, mean_q - mean_p, lower=True, check_finite=False)
    chol = solve_triangular(chol_p, np.linalg.cholesky(cov_q), lower=True, check_finite=False)
    inverse = np.linalg.inv(chol)
    untwisted = ((np.eye(k) + np.outer(mean, mean) / 2) @ inverse.T - chol) / 2
    y = np.column_stack([untwisted, mean / np.sqrt(2)])
    upper = np.triu_indices(k, 1)

    def objective(entries):
        twist = np.zeros((k, k))
        twist[upper] = entries
        y[:, :k] = untwisted - (twist - twist.T) @ inverse.T / 2
        u, s, vt = np.linalg.svd(y, full_matrices=False)
        angles = np.arcsinh(s)
        gradient = (u * (4 * angles / np.sqrt(1 + s * s))) @ vt[:, :k] @ inverse
        return 2 * angles @ angles, (gradient.T - gradient)[upper] / 2

    return np.sqrt(minimize(objective, np.zeros(len(upper[0])), jac=True, method="BFGS").fun)
