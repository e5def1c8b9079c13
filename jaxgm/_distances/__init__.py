"""Distances between two Gaussians that have a closed form."""
