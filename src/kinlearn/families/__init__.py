"""The distributions of a target, and their links."""
