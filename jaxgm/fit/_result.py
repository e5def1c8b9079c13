"""What a fit returns."""

import math
import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from jaxgm._runtime.chunks import padded
from jaxgm._runtime.compiling import is_staging, is_traced
from jaxgm._runtime.sizes import block_rows
from jaxgm._runtime.threads import in_order
from jaxgm._types import Mixture, check
from . import _storage
from ._e_step import scored
from ._state import State, log_constant, parameter_count, standardised


class History(NamedTuple):
    """One entry for the start, and one after each step. Likelihoods are means over the points."""

    n_components: np.ndarray
    log_likelihood: np.ndarray

    def plus(self, n_components: Any, log_likelihood: Any) -> "History":
        return History(*map(np.append, self, (n_components, log_likelihood)))


NO_HISTORY = History(np.zeros(0, int), np.zeros(0))


def settled(history: History, tol: float, steps: int = 1) -> bool:
    """Whether each of the last so many `steps` changed the likelihood by less than `tol`."""
    changes = np.diff(history.log_likelihood[-1 - steps :])
    return int((abs(changes) < tol).sum()) == steps


class Choice(NamedTuple):
    """A model that `auto` weighed. Differences in `log_evidence` are log odds, in nats."""

    n_components: int
    covariance: str
    log_evidence: float


@jax.jit(static_argnums=0)
def _score(wanted: str, state: State, z: Array, count: Array) -> Array:
    shares, (log_density, best, _) = scored(state, z, count)
    best = jnp.where(jnp.isnan(log_density), -1, best)
    return {"log_prob": log_density, "predict": best, "predict_proba": shares}[wanted]


@dataclass(frozen=True, eq=False, repr=False)
class Fit:
    """A fitted mixture, with an account of the fit. It holds live components only.

    Attributes:
        state: the parameters, as `step` takes them.
        history: `.n_components` and `.log_likelihood`, from the start to the last step.
        steps: how many M steps were taken.
        converged: whether the fit stopped by its own rule, and not at `max_steps`.
        n_points: how many were fitted, leaving out those of weight 0.
        choices: from `auto`, the best models that it found, beginning with this one. Each has
            `.n_components`, `.covariance` and `.log_evidence`.
    """

    state: State
    history: History
    steps: int
    converged: bool
    n_points: int = 0
    choices: tuple[Choice, ...] = ()

    def __repr__(self) -> str:
        return (
            f"Fit({self.n_components} {self.state.covariance} components, steps={self.steps}, "
            f"converged={self.converged}, log_likelihood={self.log_likelihood:.6g})"
        )

    @property
    def n_components(self) -> int:
        """K."""
        return len(self.state.weights)

    @property
    def weights(self) -> Array:
        """[K]."""
        return jnp.asarray(self.state.weights)

    @property
    def means(self) -> Array:
        """[K, D]."""
        return self.state.means

    @property
    def covariances(self) -> Array:
        """Variances [K] if spherical or [K, D] if diagonal; otherwise matrices [K, D, D]."""
        return self.state.covariances

    @property
    def mixture(self) -> Mixture:
        """The fit as a `Mixture`. It is built on each call, with D x D numbers a component."""
        return self.state.mixture

    @property
    def log_likelihood(self) -> float:
        """The mean log density of the points. NaN for a fit that is still under way."""
        scores = self.history.log_likelihood
        return float(scores[self.steps]) if len(scores) > self.steps else math.nan

    @property
    def bic(self) -> float:
        """p log n - 2 log L, for p parameters, as in scikit-learn: less is better.

        It is NaN for a file from before 0.3, which does not hold n.
        """
        n = self.n_points or math.nan
        each = parameter_count(self.state.covariance, int(self.state.dim))
        return (self.n_components * each - 1) * math.log(n) - 2 * n * self.log_likelihood

    def _scored(self, x: ArrayLike, wanted: str) -> Array:
        points = check.as_array("x", x)
        dim = len(self.state.origin)
        if points.shape[-1:] != (dim,):
            raise ValueError(f"`x` must have shape [..., {dim}], not {points.shape}.")
        rows, state = points.reshape(-1, dim), jax.device_put(self.state)
        size = block_rows(max(dim, self.n_components * (wanted == "predict_proba")), len(rows))

        def finished(found: Any, rows: Any) -> Any:
            return found + log_constant(self.state, rows) if wanted == "log_prob" else found

        def score(start: int) -> np.ndarray:
            block = np.asarray(rows[start : start + size])
            check.finite_rows("`x` at row", block, range(start, len(rows)))
            z = padded(standardised(block, self.state), size, 0)
            found = np.asarray(_score(wanted, state, z, np.int32(len(block))))
            return finished(found[: len(block)], block)

        if (is_traced(rows) or is_staging()) and len(rows):
            found = finished(_score(wanted, state, standardised(rows, state), len(rows)), rows)
        else:
            found = np.concatenate(list(in_order(score, range(0, max(1, len(rows)), size))))
        return jax.device_put(found.reshape(points.shape[:-1] + found.shape[1:]))

    def log_prob(self, x: ArrayLike) -> Array:
        """The log density at `x` [..., D], in bounded memory. To differentiate, use `.mixture`."""
        return self._scored(x, "log_prob")

    def predict(self, x: ArrayLike) -> Array:
        """The index of the most responsible component for each of `x` [..., D]."""
        return self._scored(x, "predict")

    def predict_proba(self, x: ArrayLike) -> Array:
        """[..., K]: each component's responsibility for each of `x` [..., D]."""
        return self._scored(x, "predict_proba")

    def save(self, path: str | os.PathLike) -> None:
        """Write an .npz that `fit.load` reads. An earlier file is replaced only by a whole one."""
        _storage.write(Path(path), self._arrays())

    def _arrays(self) -> dict[str, Any]:
        return {
            **self.state._asdict(),
            "means": self.means,
            "covariances": self.covariances,
            **{f"history_{name}": x for name, x in self.history._asdict().items()},
            "steps": self.steps,
            "converged": self.converged,
            "n_points": self.n_points,
            **{
                f"choices_{name}": [getattr(x, name) for x in self.choices]
                for name in Choice._fields
            },
        }

    @classmethod
    def _from_arrays(cls, arrays: dict[str, np.ndarray]) -> "Fit":
        state = State(*(arrays[name] for name in State._fields))
        history = History(*(arrays[f"history_{name}"] for name in History._fields))
        account = int(arrays["steps"]), bool(arrays["converged"]), int(arrays.get("n_points", 0))
        choices = (
            np.asarray(arrays.get(f"choices_{name}", ())).tolist() for name in Choice._fields
        )
        return cls(state, history, *account, tuple(map(Choice, *choices)))


def load(path: str | os.PathLike) -> Fit:
    """The fit in a file that `Fit.save` or a `checkpoint` wrote."""
    return Fit._from_arrays(_storage.read(Path(path)))
