"""The explorer: server-rendered pages that search, list and explain a project's documents."""
