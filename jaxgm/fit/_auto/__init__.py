"""A mixture that chooses its count and its kind of covariance. docs/fitting.md gives the method.

    api        the public function, and the last steps over all the points
    search     which partitions are tried
    partition  points shared among clusters: how it settles, merges and splits
    cuts       where to cut one cluster in two
    evidence   the score of a partition

All but `api` is NumPy in float64: the shapes change at every step, and nothing has to compile.
"""
