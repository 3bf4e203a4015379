"""From a file to a design: sources, readers and writers, the schema, and the recipe."""
