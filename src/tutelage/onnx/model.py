"""A JAX function of one example as an ONNX model of a batch.

The function's trace is walked once. Whatever does not depend on the inputs is worked out then, and loops are unrolled.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np
import onnxruntime
from jax.extend.core import Literal, jaxpr_as_fun
from onnx import helper, load_from_string

from tutelage.onnx.rules import RULES, Graph, Node

BATCH = "batch"
OPSET, IR_VERSION = 18, 9
LONGEST_LOOP = 16


class InexpressibleError(Exception):
    """The error for an output that needs an operation with no ONNX rule. Its message is that operation's name."""


class Unknown(NamedTuple):
    """The result of an operation that has no rule. That matters only if an output needs it."""

    operation: str


def as_onnx(
    function: Callable,
    examples: Mapping[str, np.ndarray],
    outputs: Mapping[str, np.dtype],
    metadata: Mapping[str, str],
    origins: Mapping[str, np.ndarray] | None = None,
) -> bytes:
    """Returns a function as a serialised ONNX model. `examples` has a batch for each of its arguments, by name.

    An input's origin, if it has one, is subtracted in 64 bits before the function gets it in 32.
    """

    def declared(name: str, dtype: np.dtype, shape: Sequence[int]) -> Any:
        return helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(np.dtype(dtype)), [BATCH, *shape])

    origins = origins or {}
    first = {name: batch[0].astype(np.float32) if name in origins else batch[0] for name, batch in examples.items()}
    traced = jax.make_jaxpr(function)(*first.values())
    graph = Graph(next(iter(examples)))
    names = {name: graph.less_origin(name, origins[name]) if name in origins else name for name in examples}
    inputs = [graph.cast(Node(names[name], x.shape), x.dtype) for name, x in first.items()]
    results = _walk(graph, traced, inputs)
    for (name, dtype), result in zip(outputs.items(), results, strict=True):
        if isinstance(result, Unknown):
            raise InexpressibleError(result.operation)
        kind = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
        graph.nodes.append(helper.make_node("Cast", [graph.batched(result).name], [name], to=kind))

    nodes, needed = [], set(outputs)
    for node in reversed(graph.nodes):
        if needed.intersection(node.output):
            nodes.append(node)
            needed.update(node.input)
    graph_inputs = [declared(name, x.dtype, x.shape[1:]) for name, x in examples.items()]
    graph_outputs = [declared(name, outputs[name], result.shape) for name, result in zip(outputs, results, strict=True)]
    constants = [array for array in graph.arrays if array.name in needed]
    whole = helper.make_graph(nodes[::-1], "tutelage", graph_inputs, graph_outputs, constants)
    model = helper.make_model(whole, opset_imports=[helper.make_opsetid("", OPSET)], ir_version=IR_VERSION)
    helper.set_model_props(model, dict(metadata))
    return model.SerializeToString()


def with_random_input(serialised: bytes, name: str) -> bytes:
    """Returns a model that draws one of its inputs itself, uniformly from 0 to 1."""
    model = load_from_string(serialised)
    graph = model.graph
    drawn = next(each for each in graph.input if each.name == name)
    graph.input.remove(drawn)
    sides = [side.dim_value for side in drawn.type.tensor_type.shape.dim[1:]]
    nodes = [
        helper.make_node("Shape", [graph.input[0].name], [f"{name}/batch"], end=1),
        helper.make_node("Constant", [], [f"{name}/sides"], value_ints=sides),
        helper.make_node("Concat", [f"{name}/batch", f"{name}/sides"], [f"{name}/shape"], axis=0),
        helper.make_node("ConstantOfShape", [f"{name}/shape"], [f"{name}/zeros"]),
        helper.make_node("RandomUniformLike", [f"{name}/zeros"], [name]),
    ]
    for node in reversed(nodes):
        graph.node.insert(0, node)
    return model.SerializeToString()


def run_onnx(model: bytes, inputs: Mapping[str, np.ndarray]) -> list[np.ndarray]:
    return onnxruntime.InferenceSession(model).run(None, dict(inputs))


def makes_choices(model: bytes) -> bool:
    """Whether a model picks among options, by an argmax or a top-k."""
    return any(node.op_type in ("ArgMax", "TopK") for node in load_from_string(model).graph.node)


def _walk(graph: Graph, traced: Any, arguments: Sequence[Any]) -> list[Any]:
    values = dict(zip([*traced.jaxpr.constvars, *traced.jaxpr.invars], [*traced.consts, *arguments], strict=True))

    def read(variables: Sequence[Any]) -> list[Any]:
        return [np.asarray(x.val, x.aval.dtype) if isinstance(x, Literal) else values[x] for x in variables]  # type: ignore[attr-defined]

    for equation in traced.jaxpr.eqns:
        values |= dict(zip(equation.outvars, _apply(graph, equation, read(equation.invars)), strict=True))
    return read(traced.jaxpr.outvars)


def _apply(graph: Graph, equation: Any, inputs: list[Any]) -> list[Any]:
    """Returns an equation's results: nodes, constants if its inputs all are, or `Unknown` if it has no rule."""
    name, params = equation.primitive.name, equation.params
    if inner := params.get("call_jaxpr"):
        return _walk(graph, inner, inputs)
    if name == "jit" and _varies(inputs):
        return _walk(graph, params["jaxpr"], inputs)
    if name == "cond" and not _varies(inputs[:1]):
        return _walk(graph, params["branches"][int(inputs[0])], inputs[1:])
    if not _varies(inputs):
        results = equation.primitive.bind(*inputs, **params)
        return list(results) if equation.primitive.multiple_results else [results]
    if name == "scan" and 0 < params["length"] <= LONGEST_LOOP and not params["reverse"]:
        return _unrolled(graph, equation, inputs)
    wanted = [x.aval for x in equation.outvars]
    if all(aval.size == 0 for aval in wanted):
        return [np.zeros(aval.shape, aval.dtype) for aval in wanted]
    unknowns = [x for x in inputs if isinstance(x, Unknown)]
    if unknowns or name not in RULES:
        return [unknowns[0] if unknowns else Unknown(name)] * len(wanted)
    names = RULES[name](graph, equation, *inputs)
    names = [names] if names is None or isinstance(names, str) else names
    return [Node(made, aval.shape) if made else Unknown(name) for made, aval in zip(names, wanted, strict=True)]


def _varies(values: Sequence[Any]) -> bool:
    return any(isinstance(value, Node | Unknown) for value in values)


def _unrolled(graph: Graph, equation: Any, inputs: list[Any]) -> list[Any]:
    # Versions of JAX describe the arguments differently, but what is scanned always has one more axis outside.
    body, params = equation.params["jaxpr"], equation.params
    shapes = [jax.ShapeDtypeStruct(x.aval.shape, x.aval.dtype) for x in equation.invars]
    carried = sum(x.aval.ndim == inner.ndim for x, inner in zip(equation.outvars, body.out_avals, strict=True))
    fixed = sum(x.ndim == inner.ndim for x, inner in zip(shapes, body.in_avals, strict=True)) - carried

    def loop(*arguments: Any) -> list[Any]:
        carry = arguments[fixed : fixed + carried]
        rows = []
        for index in range(params["length"]):
            results = jaxpr_as_fun(body)(*arguments[:fixed], *carry, *(x[index] for x in arguments[fixed + carried :]))
            carry = results[:carried]
            rows.append(results[carried:])
        return [*carry, *(jax.numpy.stack(column) for column in zip(*rows, strict=True))]

    return _walk(graph, jax.make_jaxpr(loop)(*shapes), inputs)
