"""Tables: sources, readers and writers, the schema, and tallies of the columns."""
