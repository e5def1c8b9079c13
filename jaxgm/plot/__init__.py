"""Pictures, with matplotlib. Each draws on `ax`, or on the current axes, and returns them."""

from ._path import mixture_path
from ._pictures import agreement, ellipses, geodesic, mixture, projection
from ._report import study

__all__ = ["agreement", "ellipses", "geodesic", "mixture", "mixture_path", "projection", "study"]
