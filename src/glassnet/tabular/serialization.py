"""Model files for the callers that handle only table models: the commands, the lab and tuning."""

from glassnet.engine import get_engine
from glassnet.errors import InputError
from glassnet.storage.model_file import (
    TABLE_MODEL,
    FilePath,
    ModelFile,
    encode_model_file,
    read_model_file,
    translate_format_errors,
)
from glassnet.tabular.file_fields import deserialize_parts, migrate_format_1, serialize_parts
from glassnet.tabular.model import TableModel


def to_bytes(model: TableModel) -> bytes:
    """Return the content of the model file. Equal models give equal bytes."""
    return encode_model_file(TABLE_MODEL, serialize_parts(model))


def load(path: FilePath, device: str = "cpu") -> TableModel:
    """Like `glassnet.load`, but raise InputError unless `path` holds a table model."""
    get_engine(device)
    return restore_table_model(read_model_file(path), device)


def restore_table_model(file: ModelFile, device: str) -> TableModel:
    """Return the table model in `file`, which computes on `device`."""
    if file.kind != TABLE_MODEL:
        raise InputError(
            f"{file.path} holds a saved {file.kind}, not a table model; open it in Python with "
            "glassnet.load, or create a table model with glassnet train"
        )
    with translate_format_errors(file.path):
        fields = migrate_format_1(file.fields) if file.version == 1 else file.fields
        return deserialize_parts(TableModel, fields, device)
