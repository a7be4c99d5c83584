"""Score ranges and agreement statistics."""
