"""The model file: arrays in safetensors, everything else as JSON in its metadata.

Each kind of model maps itself to the JSON fields. Their keys are format 2 (docs/model-file.md),
and are written out so that renaming a class or an attribute cannot change the format.
"""

import json
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from hashlib import sha256
from os import PathLike
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import safetensors
import safetensors.numpy

from glassnet.errors import InputError
from glassnet.utils.atomic_write import write_atomically
from glassnet.utils.typing import Array

FORMAT_VERSION = 2

TABLE_MODEL = "TableModel"
NETWORK = "Network"
MLP_CLASSIFIER = "MLPClassifier"
MLP_REGRESSOR = "MLPRegressor"
_KINDS = (TABLE_MODEL, NETWORK, MLP_CLASSIFIER, MLP_REGRESSOR)

type Json = dict[str, Any]
type FilePath = str | PathLike[str]


class UnknownFeatureError(Exception):
    """An intact file has something that only a newer release writes. The argument names it."""


class ModelFile(NamedTuple):
    """The content of a file whose digest is correct."""

    path: FilePath
    version: int
    kind: str
    fields: Json


def encode_model_file(kind: str, fields: Json) -> bytes:
    """Return a file's bytes. Arrays in `fields` become tensors. Equal fields give equal bytes."""
    tensors: dict[str, Array] = {}

    def register_tensor(array: Array) -> dict[str, str]:
        name = str(len(tensors))
        tensors[name] = np.ascontiguousarray(array)
        return {"tensor": name}

    description = json.dumps({"kind": kind} | fields, default=register_tensor)
    digest = _compute_digest(description, tensors)
    # One metadata key, because safetensors writes several in arbitrary order.
    return safetensors.numpy.save(tensors, {"glassnet": f"{FORMAT_VERSION} {digest} {description}"})


def write_file(path: FilePath, content: bytes) -> None:
    """Replace the file at `path` by `content`, atomically."""
    with write_atomically(Path(path)) as stream:
        stream.write(content)


def warn_about_subclass(model: object, saved_class: type) -> None:
    """Warn if `model` is of a subclass of `saved_class`, whose code a file cannot hold."""
    if type(model) is not saved_class:
        warnings.warn(
            f"{type(model).__name__} is saved as a plain {saved_class.__name__}, without the "
            "methods and attributes of the subclass",
            stacklevel=4,
        )


def read_model_file(path: FilePath) -> ModelFile:
    """Read `path`; raise InputError if it is damaged, foreign, or from a newer release."""
    Path(path).open("rb").close()  # safetensors' own errors do not name the file
    with translate_format_errors(path):
        with safetensors.safe_open(path, "numpy") as file:
            version, _, payload = file.metadata()["glassnet"].partition(" ")
            if int(version) > FORMAT_VERSION:
                raise UnknownFeatureError(f"format {version}")
            tensors = {name: file.get_tensor(name) for name in list(file.keys())}
        fields = _parse_payload(payload, tensors)
        kind = fields.pop("kind", TABLE_MODEL)  # format 1 has no other kind
        if kind not in _KINDS:
            raise UnknownFeatureError(f"a model of kind {kind!r}")
    return ModelFile(path, int(version), kind, fields)


@contextmanager
def translate_format_errors(path: FilePath) -> Iterator[None]:
    """Re-raise an error in parsing or validating the fields of `path` as an InputError."""
    try:
        yield
    except UnknownFeatureError as error:
        raise InputError(f"{path} has {error}, from a newer glassnet; upgrade to open it") from None
    except (safetensors.SafetensorError, AttributeError, LookupError, TypeError, ValueError):
        raise InputError(f"{path} is not a glassnet model, or is truncated or corrupt") from None


def _compute_digest(description: str, tensors: dict[str, Array]) -> str:
    digest = sha256(description.encode())
    for name in sorted(tensors):
        digest.update(tensors[name].tobytes())
    return digest.hexdigest()


def _parse_payload(payload: str, tensors: dict[str, Array]) -> Any:
    """Verify the digest, and return the JSON with each tensor reference replaced by its array."""
    digest, _, description = payload.partition(" ")
    if digest != _compute_digest(description, tensors):
        raise ValueError("digest mismatch")
    return json.loads(
        description, object_hook=lambda item: tensors[item["tensor"]] if "tensor" in item else item
    )
