"""Training several seeds of one run."""
