"""The annotated data set: its splits, its card, and its upload."""
