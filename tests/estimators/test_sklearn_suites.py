"""Runs the checks and tests of the installed scikit-learn on the MLP estimators."""

import re
from pathlib import Path

import pytest
from cases import run_python
from sklearn.utils.estimator_checks import parametrize_with_checks

from glassnet import MLPClassifier, MLPRegressor


@pytest.mark.filterwarnings("ignore")
@parametrize_with_checks([MLPClassifier(), MLPRegressor(), MLPRegressor(solver="lbfgs")])
def test_estimator_checks(estimator, check):
    check(estimator)


def test_sklearn_mlp_test_module_passes(tmp_path):
    module = ["--pyargs", "sklearn.neural_network.tests.test_mlp"]
    plugins = ["-p", "sklearn_patch_plugin", "-p", "no:cacheprovider"]
    arguments = ["-q", "--rootdir", tmp_path, *plugins, *module]
    plugin_directory = str(Path(__file__).parent)
    result = run_python("-m", "pytest", *arguments, cwd=tmp_path, PYTHONPATH=plugin_directory)
    assert int(re.search(r"(\d+) passed", result.stdout)[1]) > 50
    assert "skipped" not in result.stdout
