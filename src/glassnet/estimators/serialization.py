"""An MLP estimator as fields of a model file: its arguments, fitted attributes and solver state."""

import warnings
from dataclasses import fields as get_dataclass_fields

import numpy as np
from sklearn import config_context

from glassnet.estimators.base import BaseMLP, SolverState
from glassnet.estimators.formulas import FORMULA_ARGUMENTS, get_traced_argument
from glassnet.estimators.parameters import Parameters
from glassnet.estimators.validation import check_arguments
from glassnet.storage.architecture import deserialize_architecture, serialize_architecture
from glassnet.storage.model_file import (
    Json,
    ModelFile,
    UnknownFeatureError,
    translate_format_errors,
    warn_about_subclass,
)
from glassnet.storage.values import NotDataError, deserialize_value, serialize_value
from glassnet.training.serialization import deserialize_run, serialize_run
from glassnet.utils.typing import Array
from glassnet.utils.validation import assign_checked, check_dtype, check_seeds

# The attributes besides the weights, by key. An estimator may lack some.
_ATTRIBUTES = {
    "classes": "classes_",
    "is_multilabel": "_is_multilabel",
    "has_sparse_labels": "_has_sparse_labels",
    "feature_names": "feature_names_in_",
    "background": "_background",
    "feature_count": "n_features_in_",
    "output_count": "n_outputs_",
    "layer_count": "n_layers_",
    "output_activation": "out_activation_",
    "iteration_count": "n_iter_",
    "training_precision": "training_precision_",
    "alpha": "alpha_",
    "rows_seen": "t_",
    "loss": "loss_",
    "best_loss": "best_loss_",
    "loss_curve": "loss_curve_",
    "validation_loss_curve": "validation_loss_curve_",
    "validation_scores": "validation_scores_",
    "best_validation_score": "best_validation_score_",
}
_ROUTED_METHODS = ("fit", "partial_fit", "score")


def serialize_estimator(estimator: BaseMLP) -> Json:
    """Return the fields of the fitted `estimator`. Warn about whatever they omit."""
    check_arguments(estimator, previous_values=None)  # they may have been set after `fit`
    estimator_class = next(cls for cls in type(estimator).mro() if "_file_kind" in vars(cls))
    warn_about_subclass(estimator, estimator_class)
    arguments = {}
    omitted_names = []
    for field in get_dataclass_fields(estimator_class):
        get_argument = get_traced_argument if field.name in FORMULA_ARGUMENTS else getattr
        try:
            arguments[field.name] = serialize_value(get_argument(estimator, field.name))
        except NotDataError:
            omitted_names.append(field.name)
    del arguments["device"]  # an argument of `load`

    parameters = Parameters.from_estimator(estimator)
    architecture = estimator._get_architecture(parameters.sizes, parameters.layer_options)
    attributes = vars(estimator)
    solver_fields = None
    if state := attributes.get("_solver_state"):  # absent after conversion from scikit-learn
        # The user may have replaced `coefs_` with arrays that do not match the state.
        solver_fields = _serialize_solver_state(state.copy_with_weights(parameters.weights))
    _warn_about_omitted_arguments(omitted_names)
    return {
        "architecture": serialize_architecture(architecture),
        "weights": parameters.weights,
        "arguments": arguments,
        "omitted_arguments": omitted_names,
        "attributes": {
            key: serialize_value(attributes[name])
            for key, name in _ATTRIBUTES.items()
            if name in attributes
        },
        "metadata_requests": serialize_value(_get_metadata_requests(estimator)),
        "solver": solver_fields,
    }


def restore_estimator(estimator_class: type[BaseMLP], file: ModelFile, device: str) -> BaseMLP:
    """Return the fitted estimator in `file`, with the argument `device`."""
    fields = file.fields
    with translate_format_errors(file.path):
        arguments = {name: deserialize_value(item) for name, item in fields["arguments"].items()}
        if unknown_names := arguments.keys() - estimator_class().get_params():
            raise UnknownFeatureError(f"the argument {min(unknown_names)}")
        estimator = estimator_class(**arguments, device=device)
        for key, item in fields["attributes"].items():
            setattr(estimator, _ATTRIBUTES[key], deserialize_value(item))
        _set_metadata_requests(estimator, deserialize_value(fields["metadata_requests"]))

        architecture = deserialize_architecture(fields["architecture"])
        weights = np.empty((1, architecture.weight_count), check_dtype(fields["weights"].dtype))
        assign_checked("weights", weights, fields["weights"])
        estimator._set_parameters(
            Parameters(architecture.sizes, architecture.layer_options, weights)
        )
        if fields["solver"] is not None:
            estimator._solver_state = _deserialize_solver_state(fields["solver"], weights)
        omitted_names = fields["omitted_arguments"]
    _warn_about_omitted_arguments(omitted_names)
    return estimator


def _warn_about_omitted_arguments(names: list[str]) -> None:
    for name in names:
        warnings.warn(
            f"the argument {name} cannot be stored as data, so the model file omits it; "
            f"call set_params({name}=...) on the loaded estimator before training it further",
            stacklevel=4,
        )


def _serialize_solver_state(state: SolverState) -> Json:
    return {
        "seed": int(state.seeds[0]),
        "split_random_state": serialize_value(state.split_rng),
        "learning_rate_divisor": state.learning_rate_divisor,
        "total_sample_weight": float(state.total_sample_weight),
        "total_row_count": int(state.total_row_count),
        "loss_activation": state.loss_activation,
        "training_row_count": state.training_row_count,
        "data_scales": list(state.data_scales),
        "run": serialize_run(state.run),
    }


def _deserialize_solver_state(fields: Json, weights: Array) -> SolverState:
    return SolverState(
        run=deserialize_run(fields["run"], weights),
        seeds=check_seeds([fields["seed"]]),
        split_rng=deserialize_value(fields["split_random_state"]),
        learning_rate_divisor=fields["learning_rate_divisor"],
        total_sample_weight=fields["total_sample_weight"],
        total_row_count=fields["total_row_count"],
        loss_activation=fields["loss_activation"],
        training_row_count=fields["training_row_count"],
        data_scales=tuple(fields["data_scales"]),
    )


def _get_metadata_requests(estimator: BaseMLP) -> dict[str, Json]:
    """Return what `set_fit_request` and the like have set, by method and parameter."""
    with config_context(enable_metadata_auto_requests=False):
        routing = estimator.get_metadata_routing()
    return {
        method: {
            name: alias
            for name, alias in getattr(routing, method).requests.items()
            if alias is not None
        }
        for method in _ROUTED_METHODS
    }


def _set_metadata_requests(estimator: BaseMLP, requests: dict[str, Json]) -> None:
    with config_context(enable_metadata_routing=True):
        for method in _ROUTED_METHODS:
            if requests[method]:
                getattr(estimator, f"set_{method}_request")(**requests[method])
