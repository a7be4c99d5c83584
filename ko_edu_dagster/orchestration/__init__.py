"""The Dagster layer: asset factory, jobs, schedules, runners and the web server."""
