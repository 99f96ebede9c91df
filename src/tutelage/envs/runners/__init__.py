"""Stepping one copy of an environment, and checking what it returns."""
