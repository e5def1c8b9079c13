"""From points to mixtures. docs/fitting.md is the guide."""

from jaxgm.fit._egm import agm, egm
from jaxgm.fit._em import em, init, step
from jaxgm.fit._result import Fit, load
from jaxgm.fit._state import State

__all__ = ["Fit", "State", "agm", "egm", "em", "init", "load", "step"]
