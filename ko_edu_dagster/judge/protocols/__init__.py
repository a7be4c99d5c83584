"""The request protocols: readout from log probabilities, and generation."""
