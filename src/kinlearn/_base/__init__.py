"""Private foundations: compilation, threads, partitions, memory limits and validation."""
