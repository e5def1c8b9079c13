"""Expanding and approximate Gaussian mixtures. docs/fitting.md gives the reasons.

api         the public functions
iteration   one step, under either set of rules
published   the paper's rules: its start, expansion and purge
departures  ours
starts      our start
weighing    our merges and splits
evidence    the score that those go by
method      a fit's settings, and what rules must give
"""
