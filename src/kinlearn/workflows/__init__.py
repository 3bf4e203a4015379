"""What each command does, as one call from Python."""
