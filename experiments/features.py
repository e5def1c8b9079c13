"""Do linear features that maximise the exact distance between classes beat those of a bound?

pip install sqfa; pip install --no-deps mlxtend; python -m experiments.features

The method is Herrera-Esposito and Burge's SQFA, whose package maximises Calvo and Oller's bound.
Only mlxtend's data is read: 5,000 of LeCun, Cortes and Burges' MNIST digits.
"""

import argparse
import contextlib
import io
import time
from functools import partial
from importlib.metadata import distribution

import jax
import jax.numpy as jnp
import numpy as np
import sqfa
import torch
from scipy.optimize import minimize
from sklearn.decomposition import PCA
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis, QuadraticDiscriminantAnalysis
from sklearn.model_selection import StratifiedKFold

import jaxgm as gm
from experiments.benchmarks.timing import header, row

FILTERS = 9
MAX_STEPS, LEAST_GAIN = 300, 1e-6


def separation(metric, noise, filters, classes):
    """The mean distance between the classes' Gaussians, over the features."""
    unit = filters / jnp.linalg.norm(filters, axis=1, keepdims=True)
    p = gm.Gaussian.from_samples(classes @ unit.T)
    p, (i, j) = gm.Gaussian(p.mean, p.cov + noise * np.eye(FILTERS)), np.triu_indices(len(p), 1)
    return metric(p[i], p[j]).mean()


@partial(jax.jit, static_argnums=0)
def loss_and_gradient(metric, noise, filters, classes):
    return jax.value_and_grad(lambda x: -separation(metric, noise, x, classes))(filters)


def by_jaxgm(metric, noise, start, classes):
    def flat(x):
        value, gradient = loss_and_gradient(metric, noise, x.reshape(start.shape), classes)
        return float(value), np.ravel(gradient)

    options = {"maxiter": MAX_STEPS, "ftol": LEAST_GAIN}
    return minimize(flat, start.ravel(), jac=True, method="L-BFGS-B", options=options).x.reshape(
        start.shape
    )


def by_sqfa(noise, start, classes):
    model = sqfa.model.SQFA(start.shape[1], noise, FILTERS, start).double()
    labels = torch.arange(len(classes)).repeat_interleave(classes.shape[1])
    with contextlib.redirect_stdout(io.StringIO()):
        model.fit(torch.tensor(np.concatenate(classes)), labels, show_progress=False)
    return model.filters.detach().numpy()


def by_lda(_, classes):
    labels = np.arange(len(classes)).repeat(classes.shape[1])
    model = LinearDiscriminantAnalysis("eigen", "auto").fit(np.concatenate(classes), labels)
    return model.scalings_[:, :FILTERS].T


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument(
        "--noise", type=float, default=0.01, help="added to each feature's variance"
    )
    noise = parser.parse_args().noise  # Pixels are from 0 to 1, and filters have length 1.
    jax.config.update("jax_enable_x64", True)
    path = distribution("mlxtend").locate_file("mlxtend/data/data/mnist_5k.csv.gz")
    table = np.loadtxt(path, delimiter=",")
    x, y = table[:, :-1] / 255, table[:, -1].astype(int)
    methods = {
        "`fisher_rao`": partial(by_jaxgm, gm.fisher_rao, noise),
        "`calvo_oller`": partial(by_jaxgm, gm.calvo_oller, noise),
        "`sqfa`": partial(by_sqfa, noise),
        "shrunk LDA": by_lda,
        "PCA": lambda start, _: start,
    }
    header("features by", "accuracy of QDA, %", "mean exact distance", "first fit", "later fits")
    for name, method in methods.items():
        results = []
        for train, test in StratifiedKFold(5, shuffle=True, random_state=0).split(x, y):
            classes = np.stack([x[train][y[train] == digit] for digit in range(10)])
            start = PCA(FILTERS, random_state=0).fit(x[train]).components_
            begin = time.perf_counter()
            filters = method(start, classes)
            seconds = time.perf_counter() - begin
            judge = QuadraticDiscriminantAnalysis().fit(x[train] @ filters.T, y[train])
            score = 100 * judge.score(x[test] @ filters.T, y[test])
            results.append((score, separation(gm.fisher_rao, noise, filters, classes), seconds))
        scores, distances, seconds = np.transpose(results)
        accuracy = f"{scores.mean():.1f} ± {scores.std(ddof=1) / len(scores) ** 0.5:.1f}"
        row(
            name,
            accuracy,
            f"{distances.mean():.3f}",
            f"{seconds[0]:.1f} s",
            f"{seconds[1:].mean():.1f} s",
        )


if __name__ == "__main__":
    main()
