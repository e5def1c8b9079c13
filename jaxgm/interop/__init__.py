"""To and from scikit-learn, SciPy and NumPyro. Each library is imported only when it is used."""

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
    "AutoMixture",
    "from_numpyro",
    "from_scipy",
    "from_sklearn",
    "to_numpyro",
    "to_scipy",
    "to_sklearn",
]


def __getattr__(name: str) -> Any:
    if name not in ("AutoMixture", "EGM"):
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    _needing("sklearn", "sklearn", f"the {name} estimator")
    from . import _estimator

    return getattr(_estimator, name)
