"""Geodesics: Eriksen's exponential, the shortest geodesic between two Gaussians, and shooting."""
