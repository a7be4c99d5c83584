"""The HTTP client that sends documents to judge servers."""
