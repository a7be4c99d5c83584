"""Detectors of spam and corrupt text, which cap the score of any kind of classifier."""
