"""Does an approximation rank Gaussians, or mixtures, as the exact distance does?

These functions run on the host and return plain Python values. They are not for `jit`.
"""

from ._agreement import Comparison, compare, recall
from ._inputs import patches, simulate, simulate_mixtures
from ._report import Study
from ._run import run

__all__ = [
    "Comparison",
    "Study",
    "compare",
    "patches",
    "recall",
    "run",
    "simulate",
    "simulate_mixtures",
]
