"""Trained policies: their files, their use in a program, and their export."""
