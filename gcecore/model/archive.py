"""Trees of arrays and plain values in one `.npz` file, with no pickle. Model files and checkpoints are these."""

import json
import os
import zipfile
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import jax
import numpy as np

from ..data.ids import objects
from ..files import replacing

Source = str | os.PathLike[str]


def _to_json(tree: Any, arrays: dict[str, np.ndarray]) -> Any:
    """JSON's own values stand for themselves. Any other is an object whose one key says what it is."""
    if isinstance(tree, np.generic):
        tree = tree.item()
    if tree is None or type(tree) in (str, int, float, bool):
        return tree
    if isinstance(tree, np.ndarray) and tree.dtype == object:
        return {"objects": [_to_json(value, arrays) for value in tree]}
    if isinstance(tree, np.ndarray | jax.Array):
        arrays[name := str(len(arrays))] = np.asarray(tree)
        return {"array": name}
    if isinstance(tree, Mapping):
        return {"dict": [_to_json(list(pair), arrays) for pair in tree.items()]}
    if type(tree) in (list, tuple):
        values = [_to_json(value, arrays) for value in tree]
        return values if isinstance(tree, list) else {"tuple": values}
    if type(tree) is bytes:
        return {"bytes": tree.hex()}
    raise TypeError(
        f"a {type(tree).__name__} cannot be saved: ids and classes must be numbers, text, bytes or tuples of those"
    )


def _from_json(tree: Any, arrays: Mapping[str, np.ndarray]) -> Any:
    if isinstance(tree, list):
        return [_from_json(value, arrays) for value in tree]
    if not isinstance(tree, dict):
        return tree
    [(kind, content)] = tree.items()
    makers: Any = {
        "objects": objects,
        "array": arrays.__getitem__,
        "dict": dict,
        "tuple": tuple,
        "bytes": bytes.fromhex,
    }
    return makers[kind](_from_json(content, arrays))


@contextmanager
def writing(path: Source, kind: str, version: int, tree: Any) -> Iterator[None]:
    """Write on entry, and replace the old file on exit."""
    arrays: dict[str, Any] = {}
    header = json.dumps({"format": f"gcecore {kind}", "version": version, "content": _to_json(tree, arrays)})
    with replacing(path) as file:
        np.savez(file, allow_pickle=False, header=np.frombuffer(header.encode(), np.uint8), **arrays)
        file.flush()
        yield


def read(path: Source, kind: str, version: int) -> tuple[int, Any]:
    """The file's own version, which is at most this one, and its content."""
    with Path(path).open("rb") as file:
        try:
            with np.lib.npyio.NpzFile(file, allow_pickle=False) as arrays:
                header = json.loads(arrays["header"].tobytes())
                if header["format"] == f"gcecore {kind}" and header["version"] <= version:
                    return header["version"], _from_json(header["content"], arrays)
        except (
            zipfile.BadZipFile,
            zlib.error,
            EOFError,
            KeyError,
            TypeError,
            ValueError,
            OSError,
            RuntimeError,
        ) as error:
            raise ValueError(f"{path} is not a gcecore {kind}, or it is cut short or damaged: {error}") from None
    if header["format"] != f"gcecore {kind}":
        raise ValueError(f"{path} is a {header['format']}, not a {kind}")
    raise ValueError(
        f"{path} has format version {header['version']}, and this gcecore reads up to {version}: upgrade gcecore"
    )
