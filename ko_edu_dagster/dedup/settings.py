"""Defaults that the config and the command line share. Importing them loads no numerical library."""

DEFAULT_MIN_SIMILARITY = 0.6
LARGEST_CLUSTER_COUNT = 5
"""How many clusters a summary names."""
