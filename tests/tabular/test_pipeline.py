"""The command line and the estimators run the same pipeline."""

import numpy as np
import pytest
from tasks import make_rings

from glassnet import InputError, TableClassifier, TableRegressor, load


@pytest.mark.parametrize(
    ("estimator", "target"), [(TableClassifier, "kind"), (TableRegressor, "a")]
)
@pytest.mark.parametrize(
    ("options", "arguments"),
    [("", {}), ("--hidden 8", {"hidden": (8,)})],
    ids=["ensemble", "single"],
)
@pytest.mark.usefixtures("short_ensemble_training")
def test_command_and_estimator_give_identical_weights(
    run_cli, estimator, target, options, arguments
):
    frame = make_rings(200)
    frame.write_parquet("table.parquet")
    assert not run_cli(
        f"train table.parquet --target {target} --seed 3 --no-report {options}"
    ).error
    expected = load("table.glassnet")
    actual = estimator(random_state=3, **arguments).fit(frame.drop(target), frame[target]).model_
    for ours, theirs in zip(actual.ensembles, expected.ensembles, strict=True):
        np.testing.assert_array_equal(ours.weights, theirs.weights)
        assert ours.blend_weight == theirs.blend_weight


@pytest.mark.parametrize("arguments", [{"columns": ["a"]}, {"activation": ["relu"]}], ids=str)
def test_list_instead_of_a_dict_or_name_raises_input_error(arguments):
    frame = make_rings(20)
    (name,) = arguments
    with pytest.raises(InputError, match=f"{name} must be"):
        TableRegressor(**arguments).fit(frame.drop("a"), frame["a"])
