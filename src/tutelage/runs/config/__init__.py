"""From what the user gave to a run's resolved settings."""
