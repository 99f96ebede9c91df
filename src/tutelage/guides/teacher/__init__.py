"""Kick-starting (Schmitt et al., 2018) from a trained policy, a function, a table of plans or an LLM."""
