"""Rooms with keys and locked doors, and the planning teacher of Zhou et al. (2024) for them."""
