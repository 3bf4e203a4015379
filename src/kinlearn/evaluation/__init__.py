"""Honest measurement: splits, tuning, baselines, and the comparison among them."""
