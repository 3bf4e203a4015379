"""From a raw table to a model of it: reading cells, encoding columns, calibrating scores."""
