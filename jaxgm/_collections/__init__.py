"""Sets of Gaussians or mixtures: their tables, neighbours, barycentres and clusters."""
