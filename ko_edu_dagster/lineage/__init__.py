"""Find a document in a project, and trace it through the graph."""
