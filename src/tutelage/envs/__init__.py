"""Building, stepping and supervising Gymnasium and PettingZoo environments. Nothing here imports JAX."""
