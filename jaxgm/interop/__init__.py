"""To and from scikit-learn, SciPy and NumPyro. Each library is imported only when it is used."""

from importlib import import_module
from typing import Any

from jaxgm._runtime.files import needing as _needing
from ._convert import (
    from_numpyro,
    from_scipy,
    from_sklearn,
    to_numpyro,
    to_scipy,
    to_sklearn,
)

__all__ = [
    "EGM",
    "KNN",
    "MDM",
    "AutoMixture",
    "Gaussians",
    "TangentSpace",
    "from_numpyro",
    "from_scipy",
    "from_sklearn",
    "to_numpyro",
    "to_scipy",
    "to_sklearn",
]


_ESTIMATORS = dict.fromkeys(["AutoMixture", "EGM"], "_estimator")
_ESTIMATORS |= dict.fromkeys(["Gaussians", "KNN", "MDM", "TangentSpace"], "_learning")


def __getattr__(name: str) -> Any:
    if name not in _ESTIMATORS:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    _needing("sklearn", "sklearn", f"the {name} estimator")
    return getattr(import_module(f"{__name__}.{_ESTIMATORS[name]}"), name)
