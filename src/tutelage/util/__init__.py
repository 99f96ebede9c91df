"""What any layer may use: files, signals, importing users' code, and setting JAX up."""
