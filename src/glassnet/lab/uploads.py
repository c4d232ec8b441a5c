"""The files that a user opens in the lab: a table or a saved model."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from glassnet.errors import InputError
from glassnet.nn.layers import LayerOptions
from glassnet.tabular.ensemble import FoldEnsemble
from glassnet.tabular.evaluation import IS_WEIGHTED_KEY
from glassnet.tabular.model import TableModel
from glassnet.tabular.serialization import load
from glassnet.utils.formatting import format_list
from glassnet.utils.typing import Array

MAX_UPLOAD_BYTES = 50_000_000

_MAX_LOCAL_FILE_BYTES = 1_000_000_000


@dataclass(frozen=True, eq=False)
class UploadedFile:
    """A file's content, which is kept so that a table can be read again with other options."""

    name: str
    content: bytes = field(repr=False)

    @classmethod
    def from_path(cls, path: Path) -> "UploadedFile":
        """Read the file at `path`, so that a later change to it cannot affect a run."""
        if path.stat().st_size > _MAX_LOCAL_FILE_BYTES:
            raise InputError(
                f"{path}: the lab opens files of up to {_MAX_LOCAL_FILE_BYTES:,} bytes"
            )
        return cls(path.name, path.read_bytes())

    @property
    def is_model(self) -> bool:
        # A safetensors file starts with an 8-byte header length, followed by a JSON object.
        return self.content[8:10] == b'{"' or self.name.endswith(".glassnet")

    @contextmanager
    def create_temporary_file(self) -> Iterator[Path]:
        """Yield the path of a copy. An InputError in the block gets `name` instead of that path."""
        with tempfile.TemporaryDirectory() as directory:
            path = Path(directory) / "upload"
            path.write_bytes(self.content)
            try:
                yield path
            except InputError as error:
                raise InputError(str(error).replace(str(path), self.name)) from None


@dataclass(frozen=True, eq=False)
class SavedModel:
    """A model file that the user opened. The lab shows one of its networks."""

    name: str
    model: TableModel

    @classmethod
    def from_file(cls, file: UploadedFile) -> "SavedModel":
        """Load the model in `file`; raise InputError if it is damaged."""
        with file.create_temporary_file() as path:
            model = load(path)
        target = model.target
        unsupported = {
            f"the loss {target.loss.name}": target.loss.name != "squared_error",
            "several targets": bool(target.other_columns),
            "an exposure": target.has_exposure,
            "sample weights": bool(
                target.weight_column or model.training_record.get(IS_WEIGHTED_KEY)
            ),
            "class weights": target.class_weights is not None,
            "a threshold": target.threshold is not None,
        }
        if features := [name for name, is_used in unsupported.items() if is_used]:
            raise InputError(
                f"the lab cannot continue to train {file.name}, which has {format_list(features)}; "
                "see it with glassnet report"
            )
        return cls(file.name, model)

    @property
    def primary_ensemble(self) -> FoldEnsemble:
        """The ensemble with the largest blend weight, whose first network the lab opens."""
        return max(self.model.ensembles, key=lambda ensemble: ensemble.blend_weight)

    @property
    def target_name(self) -> str:
        return self.model.target.column.name

    @property
    def hidden_layer_sizes(self) -> tuple[int, ...]:
        return self.primary_ensemble.architecture.sizes[1:-1]

    @property
    def layer_options(self) -> tuple[LayerOptions, ...]:
        return self.primary_ensemble.architecture.layer_options

    @property
    def weights(self) -> Array:
        """The flat weights of the network, without those of its embeddings."""
        ensemble = self.primary_ensemble
        return np.asarray(ensemble.weights[0, : ensemble.architecture.layer_offsets[-1]])

    def get_settings(self) -> dict[str, Any]:
        """Return the fields of `Settings` that select this model's network."""
        settings: dict[str, Any] = {"target": self.target_name, "task": ""}
        settings["hidden"] = self.hidden_layer_sizes
        for name in LayerOptions._fields:
            settings[name] = any(getattr(options, name) for options in self.layer_options)
        if self.hidden_layer_sizes:
            settings["activation"] = str(self.primary_ensemble.architecture.activations[0])
        return settings

    def describe_network(self) -> str:
        """Return a noun phrase for the network that the lab opens."""
        network_count = sum(len(ensemble.weights) for ensemble in self.model.ensembles)
        if network_count == 1:
            return f"the network in {self.name}"
        return f"one of the {network_count} networks in {self.name}"
