"""The exact distance: the least length of `_distances/lift.py`'s curves, over their twist Ω.

From the top down:

    distance        the public functions, and the gradient
    values          the distance alone, for many pairs, each with as few axes as it needs
    geodesics       whole geodesics, for many pairs, and which search is compiled
    plans           how many axes each stage gets
    shortcuts       most distances, from a very small pair and one lift at full size
    following       solves that start from the last one, for barycentres
    solver          one chunk of pairs, from the frame to a checked result
    frame           the change of variables, and what keeps far means accurate
    few_axes        a small pair that stands in for a large one, and its error
    multistart      which descents to run, and which one wins
    starts          closed-form guesses at the twist
    passengers      a large pair's twist and velocities, from the geodesic of a small pair
    newton          one descent: the solver's main loop
    model           the length to second order, and its minimum
    preconditioner  only for speed
    velocities      the geodesic's velocity at each end, from the best twist
"""
