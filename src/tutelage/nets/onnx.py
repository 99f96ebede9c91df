"""A JAX function as an ONNX model."""

import importlib.util
import logging
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import jax
import numpy as np

from tutelage.core.errors import needing

BATCH = "batch"
OPSET = 21


def require_onnx(what: str) -> None:
    """Quick, for before any long work."""
    with needing("onnx", what):
        for name in ("jax2onnx", "onnxruntime"):
            if not importlib.util.find_spec(name):
                raise ModuleNotFoundError(name=name)


def as_onnx(
    function: Callable, examples: Mapping[str, np.ndarray], outputs: Sequence[str], metadata: Mapping[str, str]
) -> bytes:
    """`examples` has a batch for each of the function's arguments, by name. The model takes batches of any size."""
    from jax2onnx import to_onnx

    logging.getLogger("jax2onnx").setLevel(logging.ERROR)
    inputs = [jax.ShapeDtypeStruct((BATCH, *x.shape[1:]), x.dtype) for x in examples.values()]
    model: Any = to_onnx(
        function, inputs, model_name="tutelage", opset=OPSET, input_names=list(examples), output_names=list(outputs)
    )
    for key, value in metadata.items():
        model.metadata_props.add(key=key, value=value)
    return model.SerializeToString()


def run_onnx(model: bytes, inputs: Mapping[str, np.ndarray]) -> list[np.ndarray]:
    import onnxruntime

    return onnxruntime.InferenceSession(model).run(None, dict(inputs))
