"""ONNX operators for JAX's primitives.

A value that depends on the inputs is a `Node`, and has a leading axis for the batch that JAX's trace does not. It holds
float32 or int64, truth values included, as runtimes lack many operators for other types.
"""

import math
import string
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import numpy as np
from onnx import TensorProto, helper, numpy_helper


class Node(NamedTuple):
    """A value in the graph, with its shape less the batch axis."""

    name: str
    shape: tuple[int, ...]


def _onnx_dtype(dtype: Any) -> np.dtype:
    return np.dtype(np.float32 if np.dtype(dtype).kind == "f" else np.int64)


class Graph:
    """An ONNX graph under construction: its nodes, and the constant arrays that they read."""

    def __init__(self, first_input: str) -> None:
        self.nodes: list[Any] = []
        self.arrays: list[Any] = []
        self._batch = self.add("Shape", first_input, end=1)

    def add(self, operator: str, *inputs: Any, outputs: int = 1, **attributes: Any) -> Any:
        """Adds an operator on nodes, their names or constants, and returns the name of each output."""
        names = [f"_{len(self.nodes)}_{number}" for number in range(outputs)]
        self.nodes.append(helper.make_node(operator, [self._name(x) for x in inputs], names, **attributes))
        return names if outputs > 1 else names[0]

    def cast(self, node: Node, dtype: Any) -> Node:
        return node._replace(name=self.add("Cast", node, to=helper.np_dtype_to_tensor_dtype(_onnx_dtype(dtype))))

    def less_origin(self, name: str, origin: np.ndarray) -> str:
        constant = self.add("Constant", value=numpy_helper.from_array(np.asarray(origin, np.float64)))
        return self.add("Sub", self.add("Cast", name, to=TensorProto.DOUBLE), constant)

    def reshaped(self, value: Any, shape: Any) -> str:
        return self.add("Reshape", value, [-1, *shape])

    def batched(self, value: Any) -> Node:
        if isinstance(value, Node):
            return value
        shape = self.add("Concat", self._batch, np.ones(value.ndim, int), axis=0)
        return Node(self.add("Expand", np.asarray(value)[None], shape), value.shape)

    def aligned(self, values: Any) -> list[Any]:
        """Gives scalar nodes the rank of the arrays beside them, or their batch axis would meet those arrays' axes."""
        rank = max(len(value.shape) for value in values)
        return [self.reshaped(x, [1] * rank) if isinstance(x, Node) and len(x.shape) < rank else x for x in values]

    def _name(self, value: Any) -> str:
        if isinstance(value, Node | str):
            return value.name if isinstance(value, Node) else value
        array = np.asarray(value)
        array = array.astype(_onnx_dtype(array.dtype))
        self.arrays.append(numpy_helper.from_array(array, f"_array_{len(self.arrays)}"))
        return self.arrays[-1].name


Rule = Callable[..., Any]
"""A function from the graph, an equation and its inputs to its results' names, or to None if it cannot be done."""


def _elementwise(operator: str) -> Rule:
    return lambda graph, _, *inputs: graph.add(operator, *graph.aligned(inputs))


def _comparison(operator: str) -> Rule:
    return lambda graph, *rest: graph.add("Cast", _elementwise(operator)(graph, *rest), to=TensorProto.INT64)


def _logical(rule: Rule) -> Rule:
    return lambda graph, eq, *inputs: rule(graph, eq, *inputs) if _output(eq).dtype.kind == "b" else None


def _reduction(operator: str) -> Rule:
    def rule(graph: Graph, equation: Any, x: Node) -> str:
        axes = np.array(equation.params["axes"], int) + 1
        return graph.add(operator, x, axes, keepdims=0, noop_with_empty_axes=1)

    return rule


def _arg_reduction(operator: str) -> Rule:
    return lambda graph, equation, x: graph.add(operator, x, axis=equation.params["axes"][0] + 1, keepdims=0)


def _output(equation: Any) -> Any:
    return equation.outvars[0].aval


def _converted(graph: Graph, equation: Any, x: Node) -> str:
    if (dtype := _output(equation).dtype).kind == "b":
        return graph.add("Cast", graph.add("Cast", x, to=TensorProto.BOOL), to=TensorProto.INT64)
    return graph.cast(x, dtype).name


def _selected(graph: Graph, _: Any, *inputs: Any) -> str:
    which, result, *others = graph.aligned(inputs)
    for number, other in enumerate(others, 1):
        result = graph.add("Where", graph.add("Equal", which, number), other, result)
    return result


def _broadcast(graph: Graph, x: Any, axes: Any, shape: Any) -> str:
    sides = dict(zip(axes, x.shape, strict=True))
    return graph.add("Expand", graph.reshaped(x, [sides.get(axis, 1) for axis in range(len(shape))]), [1, *shape])


def _concatenated(graph: Graph, equation: Any, *inputs: Any) -> str:
    parts = [graph.batched(x) for x in inputs if math.prod(x.shape)]
    return graph.add("Concat", *parts, axis=equation.params["dimension"] + 1)


def _stacked(graph: Graph, equation: Any, *inputs: Any) -> str:
    axis = equation.params["axis"] + 1
    return graph.add("Concat", *(graph.add("Unsqueeze", graph.batched(x), [axis]) for x in inputs), axis=axis)


def _rearranged(graph: Graph, equation: Any, *inputs: Any) -> list[str] | None:
    """Translates what only moves numbers about, by running it on their positions. Any indices must be constants."""
    is_index = [number > 0 for number in range(len(inputs))]
    is_index[-1] &= equation.primitive.name not in ("pad", "scatter")
    if any(index and isinstance(x, Node) for x, index in zip(inputs, is_index, strict=True)):
        return None
    operands = list(inputs)
    flat = []
    start = 0
    for number, x in enumerate(inputs):
        if not is_index[number]:
            size = math.prod(x.shape)
            operands[number] = start + np.arange(size, dtype=np.int32).reshape(x.shape)
            start += size
            if size:
                flat.append(graph.reshaped(graph.batched(x), [size]))
    moved = jax.tree.leaves(equation.primitive.bind(*operands, **equation.params))
    return [graph.add("Gather", graph.add("Concat", *flat, axis=1), positions, axis=1) for positions in moved]


def _gathered(graph: Graph, equation: Any, x: Any, indices: Any) -> Any:
    """Translates a gather, with its indices clipped to the array."""
    params = equation.params | {"fill_value": None, "mode": jax.lax.GatherScatterMode.CLIP}
    numbers = params["dimension_numbers"]
    shape = _output(equation).shape
    positions = np.arange(math.prod(x.shape), dtype=np.int32).reshape(x.shape)
    flat = graph.reshaped(graph.batched(x), [positions.size])
    if not isinstance(indices, Node):
        return graph.add("Gather", flat, equation.primitive.bind(positions, indices, **params), axis=1)
    origins = equation.primitive.bind(positions, np.zeros(indices.shape, np.int32), **params)
    axes = list(numbers.start_index_map)
    within = graph.add("Min", graph.add("Max", indices, 0), np.subtract(x.shape, params["slice_sizes"])[axes])
    steps = graph.add("Mul", within, np.array(positions.strides)[axes] // positions.itemsize)
    offsets = Node(graph.add("ReduceSum", steps, [-1], keepdims=0), indices.shape[:-1])
    batch_axes = [axis for axis in range(len(shape)) if axis not in numbers.offset_dims]
    wanted = graph.add("Add", _broadcast(graph, offsets, batch_axes, shape), origins)
    wanted = graph.reshaped(wanted, [math.prod(shape)])
    return graph.reshaped(graph.add("GatherElements", flat, wanted, axis=1), shape)


def _dot_general(graph: Graph, equation: Any, left: Any, right: Any) -> str:
    summed, paired = equation.params["dimension_numbers"]
    if not isinstance(right, Node) and right.ndim == 2 and (*summed, *paired) == ((len(left.shape) - 1,), (0,), (), ()):
        return graph.add("MatMul", left, right)
    letters = iter(string.ascii_lowercase[1:])
    left_axes, right_axes = ([next(letters) for _ in x.shape] for x in (left, right))
    for one, other in [*zip(*summed, strict=True), *zip(*paired, strict=True)]:
        right_axes[other] = left_axes[one]
    kept = [left_axes[axis] for axis in paired[0]]
    kept += [letter for letter in left_axes + right_axes if (letter in left_axes) != (letter in right_axes)]
    left_term = ["a", *left_axes] if isinstance(left, Node) else left_axes  # a is the batch axis
    right_term = ["a", *right_axes] if isinstance(right, Node) else right_axes
    return graph.add("Einsum", left, right, equation=f"{''.join(left_term)},{''.join(right_term)}->a{''.join(kept)}")


def _convolved(graph: Graph, equation: Any, x: Any, kernel: Any) -> str | None:
    params, numbers = equation.params, equation.params["dimension_numbers"]
    if isinstance(kernel, Node) or set(params["lhs_dilation"]) != {1} or params["batch_group_count"] != 1:
        return None
    ordered = graph.add("Transpose", x, perm=[0, *np.add(numbers.lhs_spec, 1)])
    result = graph.add(
        "Conv",
        graph.reshaped(ordered, [x.shape[axis] for axis in numbers.lhs_spec[1:]]),
        np.transpose(kernel, numbers.rhs_spec),
        strides=params["window_strides"],
        pads=np.transpose(params["padding"]).ravel().tolist(),
        dilations=params["rhs_dilation"],
        group=params["feature_group_count"],
    )
    unfolded = graph.reshaped(result, [_output(equation).shape[axis] for axis in numbers.out_spec])
    return graph.add("Transpose", unfolded, perm=[0, *np.argsort(numbers.out_spec) + 1])


_SAME_NAME = ["add", "sub", "mul", "div", "neg", "abs", "max", "min", "pow", "sqrt", "exp", "log", "tanh", "erf"]
_SAME_NAME += ["sin", "cos", "sign", "floor", "ceil", "round"]
_RENAMED = {"add_any": "Add", "logistic": "Sigmoid", "copy": "Identity", "stop_gradient": "Identity"}
_COMPARISONS = {"eq": "Equal", "lt": "Less", "le": "LessOrEqual", "gt": "Greater", "ge": "GreaterOrEqual"}
_REDUCTIONS = {"sum": "Sum", "max": "Max", "min": "Min", "prod": "Prod", "or": "Max", "and": "Min"}

RULES: dict[str, Rule] = {
    **{name: _elementwise(name.capitalize()) for name in _SAME_NAME},
    **{name: _elementwise(operator) for name, operator in _RENAMED.items()},
    **{name: _comparison(operator) for name, operator in _COMPARISONS.items()},
    **{f"reduce_{name}": _reduction(f"Reduce{operator}") for name, operator in _REDUCTIONS.items()},
    **dict.fromkeys(["slice", "split", "unstack", "rev", "pad", "tile", "dynamic_slice", "scatter"], _rearranged),
    **dict.fromkeys(["reshape", "squeeze"], lambda graph, equation, x: graph.reshaped(x, _output(equation).shape)),
    "ne": lambda graph, *rest: graph.add("Sub", 1, _comparison("Equal")(graph, *rest)),
    "and": _logical(_elementwise("Min")),
    "or": _logical(_elementwise("Max")),
    "not": _logical(lambda graph, _, x: graph.add("Sub", 1, x)),
    "square": lambda graph, _, x: graph.add("Mul", x, x),
    "integer_pow": lambda graph, equation, x: graph.add("Pow", x, equation.params["y"]),
    "rsqrt": lambda graph, _, x: graph.add("Reciprocal", graph.add("Sqrt", x)),
    "log1p": lambda graph, _, x: graph.add("Log", graph.add("Add", x, 1.0)),
    "expm1": lambda graph, _, x: graph.add("Sub", graph.add("Exp", x), 1.0),
    "erfc": lambda graph, _, x: graph.add("Sub", 1.0, graph.add("Erf", x)),
    "argmax": _arg_reduction("ArgMax"),
    "argmin": _arg_reduction("ArgMin"),
    "cumsum": lambda graph, eq, x: graph.add("CumSum", x, eq.params["axis"] + 1, reverse=eq.params["reverse"]),
    "top_k": lambda graph, eq, x: graph.add("TopK", x, [eq.params["k"]], outputs=2, axis=eq.params["axis"] + 1),
    "transpose": lambda graph, eq, x: graph.add("Transpose", x, perm=[0, *np.add(eq.params["permutation"], 1)]),
    "broadcast_in_dim": lambda graph, eq, x: _broadcast(graph, x, eq.params["broadcast_dimensions"], _output(eq).shape),
    "convert_element_type": _converted,
    "select_n": _selected,
    "concatenate": _concatenated,
    "stack": _stacked,
    "gather": _gathered,
    "dot_general": _dot_general,
    "conv_general_dilated": _convolved,
}
