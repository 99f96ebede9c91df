"""Setting JAX up: its device, its settings and its caches."""
