"""The `encoder` kind: a transformer combined with the n-gram model. torch is imported on first use."""
