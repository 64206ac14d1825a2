"""The direct verbs of mlx5 devices."""
