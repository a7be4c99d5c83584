"""Common Crawl dumps as a source."""
