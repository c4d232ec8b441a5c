"""glassnet: fast multilayer perceptrons that show their inside."""

# Numba, Polars and scikit-learn need these two, which Python refuses to import once the main thread
# has ended. A thread that outlives it can then still use the lazily imported names below.
import concurrent.futures.process
import concurrent.futures.thread  # noqa: F401
from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from glassnet.errors import DivergenceError, InputError
    from glassnet.estimators.mlp import MLPClassifier, MLPRegressor
    from glassnet.estimators.table import TableClassifier, TableRegressor
    from glassnet.loading import load
    from glassnet.nn.optimizers import LBFGS, SGD, Adam, LevenbergMarquardt
    from glassnet.report.inspection import inspect
    from glassnet.training import schedules
    from glassnet.training.grid_search import grid_search
    from glassnet.training.layer import Layer
    from glassnet.training.network import Network
    from glassnet.training.population import Population

__all__ = [
    "LBFGS",
    "SGD",
    "Adam",
    "DivergenceError",
    "InputError",
    "Layer",
    "LevenbergMarquardt",
    "MLPClassifier",
    "MLPRegressor",
    "Network",
    "Population",
    "TableClassifier",
    "TableRegressor",
    "grid_search",
    "inspect",
    "load",
    "schedules",
]

# Each name is imported on first use, so `import glassnet` loads nothing heavy.
_MODULE_BY_NAME = {
    "LBFGS": "nn.optimizers",
    "SGD": "nn.optimizers",
    "Adam": "nn.optimizers",
    "DivergenceError": "errors",
    "InputError": "errors",
    "Layer": "training.layer",
    "LevenbergMarquardt": "nn.optimizers",
    "MLPClassifier": "estimators.mlp",
    "MLPRegressor": "estimators.mlp",
    "Network": "training.network",
    "Population": "training.population",
    "TableClassifier": "estimators.table",
    "TableRegressor": "estimators.table",
    "grid_search": "training.grid_search",
    "inspect": "report.inspection",
    "load": "loading",
    "schedules": "training",
}


def __getattr__(name: str) -> Any:
    if name not in _MODULE_BY_NAME:
        raise AttributeError(f"module 'glassnet' has no attribute {name!r}")
    return getattr(import_module(f"glassnet.{_MODULE_BY_NAME[name]}"), name)


def __dir__() -> list[str]:
    return __all__
