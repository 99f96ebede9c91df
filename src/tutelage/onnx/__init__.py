"""Translating JAX functions to ONNX."""
