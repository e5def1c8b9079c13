"""The value types, their checks, estimates from samples, and densities."""

from .diagonal import (
    DIAGONAL,
    DiagonalGaussian,
    alike,
    are_diagonal,
    as_diagonal,
    by_axis,
    from_axes,
)
from .gaussian import GAUSSIAN, SINGULAR, Gaussian, SingularGaussian
from .mixture import Mixture
from .stacking import as_batch, stack
from .tangent import TANGENT, Tangent
