"""Discover GPUs and share them between runs, whatever the workload."""
