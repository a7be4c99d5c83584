"""Manifests, staleness and the partition graph. Generic: it names no asset."""
