"""What every supervised model shares: its design, its family, and a plane for each task."""
