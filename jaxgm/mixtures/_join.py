"""The geometry of mixtures in which a draw reveals its component.

Component i is the point √wᵢ (cos φ, sin φ) of a plane of its own, where φ is half the distance that
it has come. Together they lie on a sphere, and a shortest path is an arc of a great circle.
"""

import jax.numpy as jnp
from jax import Array

from jaxgm._linalg.scalars import epsilon, root

JUMP = 2 * jnp.pi  # A component with so far to go fades out, and then in at the other end.


def _squared_sine(t: Array) -> Array:
    """sin² √t, smooth through 0."""
    near = t < epsilon(t) ** (1 / 3)
    series = t * (1 - t * (1 / 3 - t * 2 / 45))
    return jnp.where(near, series, jnp.sin(jnp.sqrt(jnp.where(near, 1, t))) ** 2)


def squared_angle(sine: Array, cosine: Array) -> Array:
    """θ², from sin² θ and cos² θ, smooth through 0."""
    near = sine < epsilon(sine) ** (1 / 3) * cosine
    t = sine / jnp.where(near, cosine, 1)
    angle = jnp.arctan2(jnp.sqrt(jnp.where(near, 1, sine)), root(cosine))
    return jnp.where(near, t * (1 - t * (2 / 3 - t * 23 / 45)), angle**2)


def squared_chords(w: Array, v: Array, squares: Array) -> tuple[Array, Array]:
    """Each component's part in the squared chord to the other mixture, and to its antipode.

    They are in quarter angles, where no term is negative, so a short distance keeps its digits.
    """
    both = (w > 0) & (v > 0)
    root_w, root_v = (jnp.sqrt(jnp.where(both, x, 1)) for x in (w, v))
    apart = jnp.where(both, ((w - v) / (root_w + root_v)) ** 2, w + v)
    shared = 4 * jnp.where(both, root_w * root_v, 0)
    quarter = jnp.minimum(squares / 16, jnp.pi**2 / 4)
    sine = _squared_sine(quarter)
    # 1 - sin² would lose the digits of a distance near its maximum.
    wide = sine > 0.5
    cosine = jnp.where(wide, jnp.cos(jnp.sqrt(jnp.where(wide, quarter, 1))) ** 2, 1 - sine)
    return apart + shared * sine, apart + shared * cosine


def squared_join(w: Array, v: Array, squares: Array) -> Array:
    """The squared distance for weights w and v, and squared distances between the components."""
    if w.shape[-1] == 1:
        return (w * v * squares)[..., 0]
    return 16 * squared_angle(*(x.sum(-1) for x in squared_chords(w, v, squares)))


def amplitudes(distance: Array, t: Array) -> tuple[Array, Array]:
    """The parts of its two ends in the point a share `t` along an arc, up to a common factor."""
    turns = distance / (2 * jnp.pi)
    return (1 - t) * jnp.sinc((1 - t) * turns), t * jnp.sinc(t * turns)


def along_chord(leaving: Array, arriving: Array, distance: Array) -> tuple[Array, Array]:
    """A component's weight, not yet normalised, and the share of its `distance` that it has come.

    Its point is `leaving` times the unit vector at its start, plus `arriving` times that at its
    end. From the distance `JUMP` those are opposite.
    """
    jumps = distance >= JUMP
    # The floor avoids 0/0, and moves the share by less than a rounding.
    quarter = jnp.where(jumps, 1, jnp.maximum(distance / 4, epsilon(distance)))
    gap, cosine = arriving - leaving, jnp.where(jumps, 0, jnp.cos(quarter))
    total = leaving + arriving
    tangent = jnp.tan(quarter) * gap / jnp.where(total > 0, total, 1)
    share = jnp.where(jumps, (gap > 0).astype(gap.dtype), (1 + jnp.arctan(tangent) / quarter) / 2)
    return gap**2 + 4 * leaving * arriving * cosine**2, share
