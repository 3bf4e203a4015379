"""The links between a score and a mean: a module for each, and their table."""
