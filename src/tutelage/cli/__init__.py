"""Commands and terminal output. Modules that load JAX are imported only when a command needs them."""
