"""Spaces, steps, maths and protocols that every other layer builds on."""
