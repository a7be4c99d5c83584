"""Tokenizing documents as plain text, for the judge and for exports."""
