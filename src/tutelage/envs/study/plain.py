"""Plain Python and NumPy values in JSON's terms and back, so that a run can hold them without pickle."""

import base64
import collections
import datetime
from typing import Any

import numpy as np

SCALARS = (type(None), bool, int, float, str)
_SEQUENCES = {kind.__name__: kind for kind in (list, tuple, set, frozenset)}
_MAPPINGS = {kind.__name__: kind for kind in (dict, collections.OrderedDict, collections.Counter)}
_TIMES: dict[str, Any] = {kind.__name__: kind for kind in (datetime.datetime, datetime.date, datetime.time)}
_FACTORIES = {kind.__name__: kind for kind in (bool, int, float, str, list, set, dict)}
CONTAINERS = (*_SEQUENCES.values(), dict, collections.deque)
TYPES = (*SCALARS, *CONTAINERS, *_TIMES.values(), datetime.timedelta, np.ndarray, np.generic)
"""The types that a plain value can have. A container may still hold something that is not plain."""


class NotPlainError(TypeError):
    """A value cannot be stored without pickle."""


def encoded(value: Any) -> Any:
    """Returns a scalar as it is, and anything else as a list that starts with its type's name."""
    kind = type(value)
    name = kind.__name__
    if kind in SCALARS:
        return value
    if kind in _SEQUENCES.values():
        return [name, [encoded(item) for item in value]]
    if kind in _MAPPINGS.values():
        return [name, [[encoded(key), encoded(item)] for key, item in value.items()]]
    if kind is collections.defaultdict and value.default_factory in _FACTORIES.values():
        return [name, encoded(dict(value)), value.default_factory.__name__]
    if kind is collections.deque:
        return [name, encoded(list(value)), value.maxlen]
    if kind in _TIMES.values():
        return [name, value.isoformat()]
    if kind is datetime.timedelta:
        return [name, value.days, value.seconds, value.microseconds]
    if (kind is np.ndarray or isinstance(value, np.generic)) and value.dtype.kind in "biufcmMU":
        content = base64.b64encode(value.tobytes()).decode()
        return ["array" if kind is np.ndarray else "number", content, value.dtype.str, value.shape]
    raise NotPlainError(f"a {name} is not a plain value")


def decoded(value: Any) -> Any:
    """The inverse of `encoded`."""
    if not isinstance(value, list):
        return value
    name, content, *rest = value
    if name in _SEQUENCES:
        return _SEQUENCES[name](map(decoded, content))
    if name in _MAPPINGS:
        return _MAPPINGS[name]({decoded(key): decoded(item) for key, item in content})
    if name in _TIMES:
        return _TIMES[name].fromisoformat(content)
    if name == "defaultdict":
        return collections.defaultdict(_FACTORIES[rest[0]], decoded(content))
    if name == "deque":
        return collections.deque(decoded(content), *rest)
    if name == "timedelta":
        return datetime.timedelta(content, *rest)
    array = np.frombuffer(base64.b64decode(content), rest[0]).reshape(rest[1]).copy()
    return array if name == "array" else array[()]
