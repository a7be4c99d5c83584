"""The Dagster instance. Every private Dagster import is confined to this package."""
