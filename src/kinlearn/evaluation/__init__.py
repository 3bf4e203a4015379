"""Honest measurement on held-out rows: baselines, comparisons and verdicts."""
