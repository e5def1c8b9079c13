"""From points to mixtures. docs/fitting.md is the guide."""

from ._auto.api import auto
from ._egm.api import agm, egm
from ._em import em, init, step
from ._result import Fit, load
from ._state import State

__all__ = ["Fit", "State", "agm", "auto", "egm", "em", "init", "load", "step"]
