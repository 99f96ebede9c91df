"""The teacher that asks an LLM for plans."""
