"""A project directory: its config, pinned state, preflight checks, status, cost estimate and publishing."""
