"""Worker processes: starting them, talking to them, and supervising them."""
