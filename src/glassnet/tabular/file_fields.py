"""A table model as fields of a model file.

The keys and the order of list items below are format 2 (docs/model-file.md).
"""

from typing import Any

import numpy as np

from glassnet.io.schema import CATEGORY, Column
from glassnet.nn.architecture import Architecture
from glassnet.nn.losses import REGRESSION_LOSSES
from glassnet.preprocessing.differences import Difference
from glassnet.preprocessing.encoder import Encoder
from glassnet.preprocessing.table_loss import TableLoss
from glassnet.preprocessing.target import Target
from glassnet.preprocessing.text import TextScorer
from glassnet.preprocessing.transforms import InputTransform
from glassnet.storage.architecture import deserialize_architecture, serialize_architecture
from glassnet.storage.model_file import Json
from glassnet.storage.values import deserialize_value, serialize_value
from glassnet.tabular.ensemble import FoldEnsemble
from glassnet.tabular.intervals import IntervalModel
from glassnet.tabular.novelty import NoveltyModel
from glassnet.tabular.parts import TRAINING_PRECISIONS, ModelParts
from glassnet.training.history import TrainingCurves
from glassnet.utils.typing import Array
from glassnet.utils.validation import check_choice


def migrate_format_1(fields: Json) -> Json:
    """Return `fields` in format 2, with the values that format 1 implied."""
    target = fields["target"]
    for column in (*fields["encoder"]["columns"], target["column"]):
        column |= {"has_magnitudes": False, "minutes_first": False, "century_pivot": 50}
        column |= {"is_dotted": False, "time_zone": "", "notations": []}
        column |= {"boolean_words": ["false", "true"], "missing": None, "aliases": []}
    fields["intervals"] = None
    target |= {"spread": [target["spread"]], "nonnegative": [False]}
    target |= {"other_columns": [], "loss": "squared_error", "loss_parameters": []}
    target |= {"exposure": None, "weight_column": None, "class_weights": None}
    target |= {"positive": 1, "threshold": None, "knees": None}
    if target["classes"]:
        target["column"]["kind"] = CATEGORY
    for ensemble in fields["bags"]:
        old = ensemble["architecture"]
        layers = zip(old["sizes"][1:], old["activations"], strict=True)
        ensemble["architecture"] = {
            "inputs": old["sizes"][0],
            "layers": [{"neurons": size, "activation": activation} for size, activation in layers],
            "embeddings": old["features"],
        }
    return fields


def serialize_parts(model: ModelParts) -> Json:
    """Return the fields of `model`."""
    classes = model.target.classes if model.label_dtype is None else model.classes
    return {
        "encoder": _serialize_encoder(model.encoder),
        "target": _serialize_target(model.target, classes),
        "bags": [_serialize_ensemble(ensemble) for ensemble in model.ensembles],
        "names": model.column_names,
        "left_out": list(model.excluded_columns.items()),
        "record": model.training_record,
        "intervals": model.interval_model and _serialize_intervals(model.interval_model),
    }


def deserialize_parts[Model: ModelParts](cls: type[Model], fields: Json, device: str) -> Model:
    """Return the model of `serialize_parts` as a `cls` that computes on `device`."""
    encoder = _deserialize_encoder(fields["encoder"])
    classes = deserialize_value(fields["target"]["classes"])
    is_array = isinstance(classes, np.ndarray)
    target = _deserialize_target(fields["target"], classes.tolist() if is_array else classes)
    intervals = fields["intervals"]
    return cls(
        encoder=encoder,
        target=target,
        ensembles=[_deserialize_ensemble(item, len(encoder.transforms)) for item in fields["bags"]],
        column_names=fields["names"],
        excluded_columns=dict(fields["left_out"]),
        training_record=fields["record"],
        interval_model=intervals and _deserialize_intervals(intervals, encoder, target),
        label_dtype=classes.dtype if is_array else None,
        device=device,
    )


def _serialize_encoder(encoder: Encoder) -> Json:
    fields: Json = {
        "columns": [_serialize_column(column) for column in encoder.columns],
        "levels": encoder.categories,
        "ranges": encoder.ranges,
        "inputs": [_serialize_transform(transform) for transform in encoder.transforms],
    }
    if encoder.text_scorers:
        fields["texts"] = [_serialize_text_scorer(scorer) for scorer in encoder.text_scorers]
    if encoder.differences:
        fields["differences"] = [list(item) for item in encoder.differences]
    return fields


def _deserialize_encoder(fields: Json) -> Encoder:
    return Encoder(
        columns=[_deserialize_column(item) for item in fields["columns"]],
        categories=fields["levels"],
        ranges=fields["ranges"],
        transforms=[_deserialize_transform(item) for item in fields["inputs"]],
        text_scorers=[_deserialize_text_scorer(item) for item in fields.get("texts", ())],
        differences=[Difference(*item) for item in fields.get("differences", ())],
    )


def _serialize_text_scorer(scorer: TextScorer) -> Json:
    return {
        "columns": scorer.column_indices,
        "labels": scorer.labels,
        "buckets": scorer.buckets,
        "idf": scorer.idf,
        "weights": scorer.weights,
        "min_familiarity": scorer.min_familiarity,
    }


def _deserialize_text_scorer(fields: Json) -> TextScorer:
    if fields["weights"].shape != (len(fields["columns"]), 1 + len(fields["buckets"])):
        raise ValueError("the weights of a text column do not match its buckets")
    return TextScorer(
        column_indices=fields["columns"],
        labels=fields["labels"],
        buckets=fields["buckets"],
        idf=fields["idf"],
        weights=fields["weights"],
        min_familiarity=fields["min_familiarity"],
    )


def _serialize_column(column: Column) -> Json:
    return {
        "name": column.name,
        "kind": column.column_type,
        "decimal": column.decimal,
        "day_first": column.day_first,
        "unit": column.unit,
        "has_magnitudes": column.has_magnitudes,
        "minutes_first": column.minutes_first,
        "century_pivot": column.century_pivot,
        "is_dotted": column.is_dotted,
        "time_zone": column.time_zone,
        "notations": column.notations,
        "boolean_words": column.boolean_words,
        "missing": column.missing,
        "aliases": list(column.aliases.items()),  # as keys, "tensor" would stand for an array
    }


def _deserialize_column(fields: Json) -> Column:
    return Column(
        name=fields["name"],
        column_type=fields["kind"],
        decimal=fields["decimal"],
        day_first=fields["day_first"],
        unit=fields["unit"],
        has_magnitudes=fields["has_magnitudes"],
        minutes_first=fields["minutes_first"],
        century_pivot=fields["century_pivot"],
        is_dotted=fields["is_dotted"],
        time_zone=fields.get("time_zone", ""),
        notations=tuple(fields["notations"]),
        boolean_words=tuple(fields["boolean_words"]),
        missing=None if fields["missing"] is None else tuple(fields["missing"]),
        aliases=dict(fields["aliases"]),
    )


def _serialize_transform(transform: InputTransform) -> list[Any]:
    return [
        transform.label,
        transform.column_index,
        transform.input_type,
        transform.formula,
        transform.constants,
        [_serialize_transform(source) for source in transform.sources],
    ]


def _deserialize_transform(items: list[Any]) -> InputTransform:
    label, column_index, input_type, formula, constants, sources = items
    return InputTransform(
        label=label,
        column_index=column_index,
        input_type=input_type,
        formula=formula,
        constants=constants,
        sources=tuple(_deserialize_transform(source) for source in sources),
    )


def _serialize_target(target: Target, classes: list[Any] | Array) -> Json:
    return {
        "column": _serialize_column(target.column),
        "classes": serialize_value(classes),
        "trivial": target.baseline_prediction,
        "spread": target.scale.tolist(),
        "nonnegative": list(target.is_nonnegative),
        "misses": target.residuals,
        "knees": target.knees,
        "other_columns": [_serialize_column(column) for column in target.other_columns],
        "loss": target.loss.name,
        "loss_parameters": list(target.loss.parameters),
        "exposure": target.exposure_index,
        "weight_column": target.weight_column and _serialize_column(target.weight_column),
        "class_weights": target.class_weights,
        "positive": target.positive_index,
        "threshold": target.threshold,
    }


def _deserialize_target(fields: Json, classes: list[Any]) -> Target:
    return Target(
        column=_deserialize_column(fields["column"]),
        classes=classes,
        baseline_prediction=fields["trivial"],
        scale=np.array(fields["spread"], float),
        is_nonnegative=fields["nonnegative"],
        residuals=fields["misses"],
        knees=fields["knees"],
        other_columns=[_deserialize_column(item) for item in fields["other_columns"]],
        loss=TableLoss(
            check_choice("loss", fields["loss"], REGRESSION_LOSSES),
            tuple(fields["loss_parameters"]),
        ),
        exposure_index=fields["exposure"],
        weight_column=fields["weight_column"] and _deserialize_column(fields["weight_column"]),
        class_weights=fields["class_weights"],
        positive_index=fields["positive"],
        threshold=fields["threshold"],
    )


def _serialize_intervals(model: IntervalModel) -> Json:
    networks = model.scale_networks
    return {
        "architecture": networks and serialize_architecture(networks.architecture),
        "weights": networks and networks.weights,
        "inputs": model.input_indices,
        "scale_range": model.scale_range,
        "scores": model.scores,
        "has_zeros": model.has_zeros,
        "ranges": model.novelty.ranges,
        "slopes": model.novelty.slopes,
        "imputation_errors": model.novelty.imputation_errors,
        "levels": model.novelty.levels,
        "level_slopes": model.novelty.level_slopes,
        "mean_exposure": model.mean_exposure,
    }


def _deserialize_intervals(fields: Json, encoder: Encoder, target: Target) -> IntervalModel:
    column_count = len(encoder.columns)
    target_count = len(target.columns)
    if (
        not set(fields["inputs"]) <= set(range(len(encoder.transforms)))
        or fields["ranges"].shape != (column_count, 2)
        or fields["slopes"].shape != (column_count, target_count)
        or fields["imputation_errors"].shape != (column_count, target_count)
    ):
        raise ValueError("the intervals do not match the encoder")
    networks = None
    if fields["architecture"]:
        architecture = deserialize_architecture(fields["architecture"])
        input_count = len(fields["inputs"]) + target_count + target.has_exposure
        _check_networks(architecture, input_count, fields["weights"])
        networks = FoldEnsemble(architecture, fields["weights"])
    return IntervalModel(
        scale_networks=networks,
        input_indices=fields["inputs"],
        scale_range=fields["scale_range"],
        scores=fields["scores"],
        has_zeros=fields["has_zeros"],
        novelty=NoveltyModel(
            ranges=fields["ranges"],
            slopes=fields["slopes"],
            imputation_errors=fields["imputation_errors"],
            levels=fields["levels"],
            level_slopes=fields["level_slopes"],
        ),
        mean_exposure=fields["mean_exposure"],
    )


def _check_networks(architecture: Architecture, input_count: int, *populations: Array) -> None:
    if architecture.column_count != input_count:
        raise ValueError("the architecture does not match the encoder")
    for weights in populations:
        if weights.dtype != np.float32 or weights.shape[1:] != (architecture.weight_count,):
            raise ValueError("the weights do not match the architecture")


def _serialize_ensemble(ensemble: FoldEnsemble) -> Json:
    return {
        "architecture": serialize_architecture(ensemble.architecture),
        "weights": ensemble.weights,
        "loss": ensemble.curves.loss,
        "validation_loss": ensemble.curves.validation_loss,
        "best_epoch": ensemble.curves.best_epoch,
        "snapshot_epochs": ensemble.curves.epochs,
        "snapshots": ensemble.curves.snapshots,
        "share": ensemble.blend_weight,
        "precision": ensemble.training_precision,
    }


def _deserialize_ensemble(fields: Json, input_count: int) -> FoldEnsemble:
    architecture = deserialize_architecture(fields["architecture"])
    _check_networks(architecture, input_count, fields["weights"], fields["snapshots"])
    return FoldEnsemble(
        architecture=architecture,
        weights=fields["weights"],
        curves=TrainingCurves(
            loss=fields["loss"],
            validation_loss=fields["validation_loss"],
            best_epoch=fields["best_epoch"],
            epochs=fields["snapshot_epochs"],
            snapshots=fields["snapshots"],
        ),
        blend_weight=fields["share"],
        training_precision=check_choice(
            "precision", fields.get("precision", "float32"), TRAINING_PRECISIONS
        ),
    )
