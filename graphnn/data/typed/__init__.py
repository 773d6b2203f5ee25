"""Data with several kinds of node: typed graphs, and databases with their tasks."""
