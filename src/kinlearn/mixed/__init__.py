"""The mixed models' solvers, and their fits as plain arrays."""
