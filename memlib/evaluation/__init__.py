"""Putting questions to memories, and keeping the results."""
