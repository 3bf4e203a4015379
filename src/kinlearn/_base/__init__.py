"""Private foundations: compilation, threads, memory limits and validation."""
