"""The wrappers that settings put around an environment."""
