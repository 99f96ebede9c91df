"""The one layout of stored arrays: a safetensors file with a versioned, checksummed JSON header."""

import hashlib
import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import safetensors
import safetensors.numpy

from tutelage.core.errors import UsageError
from tutelage.util.files import FORMAT, DamagedFileError, require_known_format, write_atomically

HEADER_KEY = "tutelage"


def write(path: Path, kind: str, header: Mapping[str, Any], arrays: Mapping[str, np.ndarray]) -> None:
    arrays = {name: np.asarray(array, order="C") for name, array in arrays.items()}
    content = json.loads(json.dumps({"format": FORMAT, "kind": kind, **header}))
    content["checksum"] = _checksum(content, arrays)
    # One key, because safetensors writes several in a random order, and equal runs should give equal files.
    write_atomically(path, safetensors.numpy.save(arrays, {HEADER_KEY: json.dumps(content)}))


def read_header(path: Path, kind: str) -> dict[str, Any]:
    """Returns the header without reading the arrays, and so without checking the checksum."""
    with _reading(path, kind) as file:
        return _header(file, path)


def read(path: Path, kind: str) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
    with _reading(path, kind) as file:
        header = _header(file, path)
        arrays = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118  (it is no dict)
    if header.pop("checksum", None) != _checksum(header, arrays):
        raise DamagedFileError(f"{path} is damaged: its checksum does not match.")
    if header["kind"] != kind:
        raise UsageError(f"{path} is a {header['kind']}, not a {kind}.")
    return header, arrays


@contextmanager
def _reading(path: Path, kind: str) -> Iterator[Any]:
    try:
        with safetensors.safe_open(path, "numpy") as file:
            yield file
    except (safetensors.SafetensorError, KeyError, ValueError, TypeError):
        raise DamagedFileError(f"{path} is damaged, or is not a Tutelage {kind}.") from None


def _header(file: Any, path: Path) -> dict[str, Any]:
    header = dict(json.loads((file.metadata() or {})[HEADER_KEY]))
    require_known_format(header.get("format"), path)
    return header


def _checksum(header: Mapping[str, Any], arrays: Mapping[str, np.ndarray]) -> str:
    digest = hashlib.sha256(json.dumps(header, sort_keys=True).encode())
    for name, array in sorted(arrays.items()):
        digest.update(json.dumps([name, array.dtype.name, array.shape]).encode())
        digest.update(array.reshape(-1).view(np.uint8).data)
    return digest.hexdigest()
