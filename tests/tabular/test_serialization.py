"""Saving and loading model files, and the ONNX export."""

from pathlib import Path

import numpy as np
import onnx
import polars as pl
import pytest
import safetensors.numpy
from cases import run_python
from model_files import LABELS, create_onnx_session, reload_model
from sklearn import clone, config_context
from sklearn.calibration import CalibratedClassifierCV
from sklearn.frozen import FrozenEstimator
from sklearn.inspection import partial_dependence, permutation_importance
from sklearn.metrics import get_scorer
from sklearn.pipeline import make_pipeline
from tasks import BINARY, VALUES, X, make_rings

from glassnet import InputError, TableClassifier, TableRegressor, inspect, load
from glassnet.nn.activations import ACTIVATIONS

FIXTURE_DIRECTORY = Path(__file__).parent / "format1"


@pytest.fixture(scope="module")
def table():
    return pl.read_csv(FIXTURE_DIRECTORY / "rows.csv", try_parse_dates=True)


@pytest.fixture
def model_path(tmp_path):
    path = tmp_path / "model"
    path.write_bytes((FIXTURE_DIRECTORY / "classes.glassnet").read_bytes())
    return path


@pytest.mark.filterwarnings("ignore:shop.*rare")
@pytest.mark.usefixtures("short_ensemble_training")
def test_save_and_load_round_trip_is_exact(table, tmp_path):
    classifier = TableClassifier().fit(table.drop("grade"), table["grade"])
    classifier.save(tmp_path / "first")
    loaded = load(tmp_path / "first")
    np.testing.assert_array_equal(loaded.predict_proba(table), classifier.predict_proba(table))
    np.testing.assert_array_equal(
        loaded.ensembles[0].curves.snapshots, classifier.model_.ensembles[0].curves.snapshots
    )
    loaded.save(tmp_path / "second")
    assert (tmp_path / "first").read_bytes() == (tmp_path / "second").read_bytes()


@pytest.mark.parametrize(
    "corrupt_bytes",
    [
        lambda data: b"",
        lambda data: data[:100],
        lambda data: data[:-1],
        lambda data: data[:-1] + bytes([data[-1] ^ 1]),
        lambda data: data.replace(b"sizes", b"sides"),
        lambda data: safetensors.numpy.save({"w": np.zeros(3)}),
        lambda data: safetensors.numpy.save({"w": np.zeros(3)}, {"format": "pt"}),
    ],
)
def test_load_rejects_a_corrupt_or_foreign_file(model_path, corrupt_bytes):
    model_path.write_bytes(corrupt_bytes(model_path.read_bytes()))
    with pytest.raises(InputError, match="not a glassnet model, or is truncated or corrupt"):
        load(model_path)


def test_load_rejects_weights_that_do_not_match_the_architecture(model_path):
    model = load(model_path)
    model.ensembles[0].weights = model.ensembles[0].weights[:, 1:]
    model.save(model_path)
    with pytest.raises(InputError, match="corrupt"):
        load(model_path)


def test_load_rejects_a_newer_format(model_path):
    model_path.write_bytes(model_path.read_bytes().replace(b'"glassnet":"1 ', b'"glassnet":"9 '))
    with pytest.raises(InputError, match="format 9, from a newer glassnet"):
        load(model_path)


def test_failed_write_preserves_the_existing_file(model_path):
    original_bytes = model_path.read_bytes()
    program = f"""
import resource, pytest
from glassnet.tabular.serialization import load
model = load({str(model_path)!r})
resource.setrlimit(resource.RLIMIT_FSIZE, (1000, 1000))
with pytest.raises(ValueError, match="cannot write"):
    model.save({str(model_path)!r})
"""
    run_python("-B", "-c", program)
    assert model_path.read_bytes() == original_bytes
    assert list(model_path.parent.iterdir()) == [model_path]


def test_save_preserves_symlinks_and_permissions(model_path):
    model_path.chmod(0o600)
    link = model_path.with_name("link")
    link.symlink_to(model_path)
    load(model_path).save(link)
    assert link.is_symlink()
    assert model_path.stat().st_mode & 0o777 == 0o600


@pytest.mark.parametrize("labels", LABELS, ids=lambda labels: str(labels.dtype))
def test_labels_keep_their_type(labels, tmp_path):
    classifier = TableClassifier(hidden=(4,), epochs=2).fit(X, labels[BINARY])
    loaded = reload_model(classifier, tmp_path)
    np.testing.assert_array_equal(loaded.classes_, labels, strict=True)
    np.testing.assert_array_equal(loaded.predict(X), classifier.predict(X), strict=True)


def test_loaded_classifier_works_like_the_fitted_one(tmp_path):
    frame = make_rings(120).to_pandas()
    y = frame.pop("kind")

    def evaluate_model(model):
        calibrated = CalibratedClassifierCV(FrozenEstimator(model), cv=2).fit(frame, y)
        return [
            model.feature_names_in_,
            model.score(frame, y, sample_weight=np.arange(120)),
            get_scorer("roc_auc_ovr")(model, frame, y),
            permutation_importance(model, frame, y, n_repeats=1, random_state=0).importances,
            calibrated.predict_proba(frame),
            inspect(FrozenEstimator(model), frame, y).scores(),
        ]

    classifier = TableClassifier(hidden=(8,), epochs=20).fit(frame, y)
    loaded = reload_model(classifier, tmp_path)
    np.testing.assert_equal(evaluate_model(loaded), evaluate_model(classifier))


def test_loaded_regressor_works_like_the_fitted_one(tmp_path):
    def evaluate_model(model):
        with config_context(enable_metadata_routing=True):
            weighted_score = make_pipeline(model).score(X, VALUES, sample_weight=1 + BINARY)
        return [
            weighted_score,
            hasattr(model, "scores_"),
            hasattr(model, "classes_") or hasattr(model, "feature_names_in_"),
            model.score(X, VALUES),
            get_scorer("neg_mean_absolute_error")(model, X, VALUES),
            partial_dependence(model, X, [0], grid_resolution=3).average,
        ]

    regressor = TableRegressor(hidden=(8,), epochs=20).fit(X, VALUES)
    loaded = reload_model(regressor, tmp_path)
    np.testing.assert_equal(evaluate_model(loaded), evaluate_model(regressor))
    for refit in (clone, lambda model: model.fit(X, VALUES)):
        with pytest.raises(InputError, match=r"cannot be fitted or cloned.*FrozenEstimator"):
            refit(loaded)


def test_model_from_the_command_line_has_its_holdout_scores():
    model = load(FIXTURE_DIRECTORY / "plain_regression.glassnet")
    assert model.scores_ == model.training_record["scores"] != []


ONNX_CASES = [
    ("grade", {}),
    ("member", {}),
    ("price", {}),
    ("price", {"hidden": ()}),
    *(("grade", {"activation": name, "hidden": (5,), "epochs": 5}) for name in ACTIVATIONS),
]


@pytest.mark.filterwarnings("ignore:shop")
@pytest.mark.parametrize(("target", "options"), ONNX_CASES, ids=str)
@pytest.mark.usefixtures("short_ensemble_training")
def test_onnx_runtime_reproduces_predictions(table, target, options, tmp_path):
    estimator_class = TableRegressor if target == "price" else TableClassifier
    estimator = estimator_class(**options).fit(table.drop(target)[:150], table[target][:150])
    session = create_onnx_session(estimator, tmp_path)
    input_table = table.with_columns(
        pl.col("sold").dt.epoch("s") / 86_400, pl.col(pl.String).fill_null("").str.to_uppercase()
    ).cast({pl.Boolean: pl.Float64, pl.Int64: pl.Float64})
    inputs = {node.name: input_table[node.name].to_numpy() for node in session.get_inputs()}
    outputs = session.run(None, inputs)
    if estimator_class is TableRegressor:
        np.testing.assert_allclose(outputs[0], estimator.predict(table), rtol=1e-5)
    else:
        np.testing.assert_allclose(outputs[1], estimator.predict_proba(table), atol=1e-5, rtol=0)
        assert outputs[0].tolist() == estimator.predict(table).tolist()


def test_export_command_writes_the_named_outputs(run_cli, model_path):
    assert not run_cli(f"export {model_path} --onnx model.onnx").error
    output_names = [output.name for output in onnx.load("model.onnx").graph.output]
    assert output_names == ["prediction", "probabilities"]
