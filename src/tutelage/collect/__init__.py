"""Rollouts from compiled worlds and from worker processes."""
