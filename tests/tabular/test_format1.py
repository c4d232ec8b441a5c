"""Model files written by the released commit keep opening, with every field."""

import json
from pathlib import Path

import polars as pl
import pytest
import safetensors
from polars.testing import assert_frame_equal

from glassnet import load
from glassnet.preprocessing.transforms import FORMULAS

FIXTURE_DIRECTORY = Path(__file__).parent / "format1"
MODEL_PATHS = sorted(FIXTURE_DIRECTORY.glob("*.glassnet"))
for_each_model = pytest.mark.parametrize("path", MODEL_PATHS, ids=lambda path: path.stem)


def read_model_file(path):
    """Return the JSON and the tensors' bytes, without using glassnet."""
    with safetensors.safe_open(path, "numpy") as file:
        _, _, description = file.metadata()["glassnet"].split(" ", 2)
        tensors = {name: file.get_tensor(name).tobytes() for name in list(file.keys())}
    return json.loads(description), tensors


@for_each_model
def test_predictions_match_the_release(path, run_cli):
    expected = pl.read_csv(path.with_suffix(".csv"))
    table_name = "rows.csv" if path.stem in ("classes", "values") else "sales.csv"
    command = "predict --interval 0.8" if "lower" in expected.columns else "predict"
    actual = run_cli(command, str(path), str(FIXTURE_DIRECTORY / table_name)).table
    # Rounding depends on the processor's vector width.
    assert_frame_equal(actual, expected, rel_tol=1e-4, abs_tol=1e-5)


@for_each_model
def test_migration_keeps_every_field_and_tensor(path, tmp_path):
    load(path).save(tmp_path / "migrated")
    expected_fields, expected_tensors = read_model_file(path)
    fields, tensors = read_model_file(tmp_path / "migrated")
    assert tensors == expected_tensors
    del expected_fields["separator"]  # no value depends on it
    if expected_fields["target"]["classes"]:
        expected_fields["target"]["column"]["kind"] = "category"
    for column in (*fields["encoder"]["columns"], fields["target"]["column"]):
        for key in (
            "has_magnitudes",
            "minutes_first",
            "century_pivot",
            "is_dotted",
            "time_zone",
            "notations",
            "boolean_words",
            "missing",
            "aliases",
        ):
            del column[key]
    assert fields.pop("intervals") is None
    (fields["target"]["spread"],) = fields["target"]["spread"]
    implied = {"nonnegative": [False], "other_columns": [], "loss": "squared_error", "positive": 1}
    implied |= {"loss_parameters": [], "threshold": None, "knees": None}
    expected_fields["target"] |= implied | dict.fromkeys(
        ["exposure", "weight_column", "class_weights"]
    )
    assert fields.pop("kind") == "TableModel"
    for ensemble in fields["bags"]:
        assert ensemble.pop("precision") == "float32"
        inputs, layers, embeddings = ensemble["architecture"].values()
        ensemble["architecture"] = {
            "sizes": [inputs, *(layer["neurons"] for layer in layers)],
            "activations": [layer["activation"] for layer in layers],
            "features": embeddings,
        }
    assert fields == expected_fields


@pytest.mark.parametrize("kind", ["ensemble", "plain", "tuned", "streamed"])
def test_report_uses_the_stored_scores_and_history(kind, run_cli):
    path = FIXTURE_DIRECTORY / f"{kind}_regression.glassnet"
    table_path = FIXTURE_DIRECTORY / "training.csv"
    assert not run_cli("report --out report.html", str(path), str(table_path)).error
    assert "32 held-out rows" in Path("report.html").read_text("utf-8")


def test_fixtures_cover_every_column_type_and_formula():
    encoders = [load(path).encoder for path in MODEL_PATHS]
    column_types = {column.column_type for encoder in encoders for column in encoder.columns}
    assert column_types == {"number", "boolean", "date", "category"}
    formulas = {transform.formula for encoder in encoders for transform in encoder.transforms}
    assert formulas == set(FORMULAS) - {"is_not", "rank", "newly_missing"}  # which format 2 added
