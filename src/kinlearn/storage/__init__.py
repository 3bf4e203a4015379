"""Files: reading and writing tables, and saving and loading models."""
