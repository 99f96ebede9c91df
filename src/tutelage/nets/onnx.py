"""A JAX function as an ONNX model."""

import importlib.util
import logging
from collections.abc import Callable, Mapping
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
    function: Callable, examples: Mapping[str, np.ndarray], outputs: Mapping[str, np.dtype], metadata: Mapping[str, str]
) -> bytes:
    """`examples` has a batch for each of the function's arguments, by name. The model takes batches of any size."""
    from jax2onnx import to_onnx

    logging.getLogger("jax2onnx").setLevel(logging.ERROR)
    inputs = [
        jax.ShapeDtypeStruct((BATCH, *x.shape[1:]), jax.dtypes.canonicalize_dtype(x.dtype)) for x in examples.values()
    ]
    names = {"input_names": [f"in {name}" for name in examples], "output_names": [f"out {name}" for name in outputs]}
    model: Any = to_onnx(function, inputs, model_name="tutelage", opset=OPSET, **names)
    _cast_at_the_ends(model.graph, {name: x.dtype for name, x in examples.items()}, outputs)
    for key, value in metadata.items():
        model.metadata_props.add(key=key, value=value)
    return model.SerializeToString()


def run_onnx(model: bytes, inputs: Mapping[str, np.ndarray]) -> list[np.ndarray]:
    import onnxruntime

    return onnxruntime.InferenceSession(model).run(None, dict(inputs))


def _cast_at_the_ends(graph: Any, inputs: Mapping[str, np.dtype], outputs: Mapping[str, np.dtype]) -> None:
    """JAX works in 32 bits, but the model's user has 64 too."""
    from onnx.helper import make_node, np_dtype_to_tensor_dtype

    for value, (name, dtype) in zip(graph.input, inputs.items(), strict=True):
        graph.node.insert(0, make_node("Cast", [name], [value.name], to=value.type.tensor_type.elem_type))
        value.name, value.type.tensor_type.elem_type = name, np_dtype_to_tensor_dtype(np.dtype(dtype))
    for value, (name, dtype) in zip(graph.output, outputs.items(), strict=True):
        kind = np_dtype_to_tensor_dtype(np.dtype(dtype))
        graph.node.append(make_node("Cast", [value.name], [name], to=kind))
        value.name, value.type.tensor_type.elem_type = name, kind
