"""A table whose columns have their roles, and samples of its rows."""
