"""Small general-purpose helpers with no knowledge of the pipeline."""
