"""Choosing a model within the training rows: the table of methods, splits and tuning."""
