"""Readers of stored experience."""
