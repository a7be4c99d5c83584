"""The Dagster resources of the assets: the project and the GPU."""
