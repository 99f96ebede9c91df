"""Finding out how an environment departs from its seed, and making up for that."""
