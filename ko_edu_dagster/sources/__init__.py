"""Reading documents from files, the Hub and Common Crawl."""
