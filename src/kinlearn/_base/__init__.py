"""Private foundations: compilation, threads, batches, memory limits and validation."""
