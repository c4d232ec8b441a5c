"""Constructors of an `InspectionContext`, for a table model and each source of rows."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import numpy as np

from glassnet.analysis.context import InspectionContext
from glassnet.analysis.provenance import Provenance
from glassnet.analysis.variables import create_table_variables, get_input_names
from glassnet.errors import InputError
from glassnet.io.sample import sample_rows
from glassnet.io.source import ReadLog, Source
from glassnet.preprocessing.dataset import LabeledTable, compute_rates
from glassnet.preprocessing.target import Target
from glassnet.tabular.ensemble import create_objective
from glassnet.tabular.evaluation import (
    IS_HOLDOUT_MODEL_KEY,
    HoldoutResult,
    get_labeled_rows,
    iterate_labeled_rows,
)
from glassnet.tabular.label_reader import to_target_array
from glassnet.tabular.model import TableModel
from glassnet.tabular.scoring import Evaluation, LabeledRows, evaluate_model
from glassnet.training.history import TrainingCurves
from glassnet.utils.sampling import draw_row_indices
from glassnet.utils.typing import Array

MAX_SAMPLE_ROWS = 10_000

_MAX_SAMPLE_ELEMENTS = 5_000_000
_MAX_UNSHUFFLED_ROWS = 48


def sample_row_indices(row_count: int, column_count: int) -> Array:
    """Return a sample of row indices in random order, so that any prefix is a sample too."""
    if row_count <= _MAX_UNSHUFFLED_ROWS:
        return np.arange(row_count)
    sample_size = min(row_count, MAX_SAMPLE_ROWS, max(100, _MAX_SAMPLE_ELEMENTS // column_count))
    return draw_row_indices(row_count, sample_size)


def create_source_context(
    model: TableModel, source: Source, member: int = 0, y: Any = None, output: int | None = None
) -> InspectionContext:
    """Create the context of a table model from a sample of `source`, and score it on all rows.

    member, output: as in `create_table_context`.
    y: (rows,) or (rows, targets), the targets of all rows; by default they are read from `source`.
    """
    sample = sample_rows(source)
    if y is not None and len(y) != sample.row_count:
        raise InputError(f"X has {sample.row_count} rows, but y has {len(y)}")
    log = ReadLog()
    evaluation = evaluate_model(model, iterate_labeled_rows(model, source, log, y))

    sample_y = None if y is None else to_target_array(y, model.target)[sample.row_indices]
    slices = list(model.read_slices(sample.source, ReadLog(), include_target=True, y=sample_y))
    has_target = np.concatenate([rows.has_target for rows in slices])
    rows = concatenate_rows(
        [LabeledRows(rows.matrix, rows.y, rows.sample_weights) for rows in slices]
    ).select_rows(has_target)
    context = create_table_context(model, rows, member, output)
    seen, seen_fraction = evaluation.recognition
    return replace(
        context,
        row_indices=sample.row_indices[has_target][context.row_indices],
        total_row_count=evaluation.scorer.row_count,
        warnings=log.format_messages(),
        provenance=Provenance(seen=seen, seen_fraction=seen_fraction),
        evaluation=evaluation,
    )


def concatenate_rows(batches: Iterable[LabeledRows]) -> LabeledRows:
    """Return the rows of all `batches`, of which there must be at least one."""
    matrices, y, weights = zip(*batches, strict=True)
    return LabeledRows(
        np.hstack(matrices),
        np.concatenate(y),
        None if weights[0] is None else np.concatenate(weights),
    )


def create_table_context(
    model: TableModel, rows: LabeledRows, member: int = 0, output: int | None = None
) -> InspectionContext:
    """Create the context of one network of a table model.

    rows: those of an unknown class, -1, are dropped.
    member: the network's index, with the ensembles sorted by descending blend weight.
    output: the index of the target or quantile to show; by default the first target, or the most
        central quantile. With an exposure, it is shown as a rate.
    """
    ensembles = sorted(model.ensembles, key=lambda ensemble: -ensemble.blend_weight)
    members = [(ensemble, fold) for ensemble in ensembles for fold in range(len(ensemble.weights))]
    if not 0 <= member < len(members):
        raise InputError(f"member must be from 0 to {len(members) - 1}; got {member}")
    ensemble, fold = members[member]

    target = model.target
    encoder = model.encoder
    y = rows.y
    output = target.point_indices[0] if output is None else output
    if output not in range(len(target.output_names)):
        raise InputError(f"output must be from 0 to {len(target.output_names) - 1}; got {output}")
    scorable_rows = np.flatnonzero(y >= 0) if target.classes else np.arange(len(y))
    if not scorable_rows.size:
        raise InputError(f"no row has a value of {target.column.name} to score the model against")
    row_indices = scorable_rows[sample_row_indices(len(scorable_rows), len(encoder.transforms))]
    matrix, truth, sample_weights = rows.select_rows(row_indices)
    exposures = target.get_exposures(matrix)
    encoded_y = target.encode(truth, exposures)
    shown_target = target
    shown_outputs = slice(None)
    if not target.classes:
        truth = compute_rates(truth, exposures)[:, output if target.other_columns else 0]
        shown_target = _select_shown_target(model, output)
        shown_outputs = slice(output, output + 1)

    def decode_outputs(outputs: Array) -> Array:
        return np.asarray(target.decode(outputs.astype(float))[..., shown_outputs])

    def predict_ensemble(x: Array) -> Array:
        return model.blend_ensembles(x)[:, shown_outputs]

    table_row_count = max(len(y), model.training_record.get("rows", 0))
    variables = create_table_variables(encoder, matrix, table_row_count)

    is_ensemble = len(members) > 1
    member_description = (
        f"These charts show one of the ensemble's {len(members)} networks: member {member}, "
        f"which has a blend weight of {ensemble.blend_weight / len(ensemble.weights):.0%}."
    )
    return InspectionContext(
        objective=create_objective(ensemble.architecture, target.loss_config, model.device),
        weights=ensemble.weights[fold],
        curves=ensemble.curves if fold == 0 else TrainingCurves(),
        x=encoder.encode(matrix),
        y=encoded_y,
        truth=truth,
        sample_weights=sample_weights,
        exposures=exposures,
        target=shown_target,
        variables=variables,
        input_names=get_input_names(encoder, variables),
        total_row_count=len(y),
        decode=decode_outputs,
        predict_ensemble=predict_ensemble if is_ensemble else None,
        ensemble_weight_count=sum(ensemble.weights.size for ensemble in ensembles),
        row_indices=row_indices,
        member_description=member_description if is_ensemble else "",
        table_model=model,
        matrix=matrix,
        output_index=output,
        background=model.background,
    )


def _select_shown_target(model: TableModel, output: int) -> Target:
    """Return the target of one `output` of a regression, under a name that says what it is."""
    target = model.target.select_outputs([output])
    name = target.column.name
    if model.target.has_exposure:
        name += f" per unit of {model.encoder.column_names[-1]}"
    if target.loss.quantiles:
        name += f", quantile {target.loss.quantiles[0]:g}"
    return replace(target, column=target.column._replace(name=name))


def create_training_context(
    model: TableModel, table: LabeledTable, holdout: HoldoutResult | None = None
) -> InspectionContext:
    """Create the context of `model` from a sample of the `table` that it was trained on.

    holdout: the result of the same fit, if any rows were held out.
    """
    rows = np.arange(len(table.y))
    if holdout and model.training_record.get(IS_HOLDOUT_MODEL_KEY):
        rows = np.delete(rows, holdout.row_indices)
    rows = np.sort(rows[sample_row_indices(len(rows), table.frame.width)])
    labeled_rows = get_labeled_rows(model.encoder, table, rows)
    context = create_table_context(model, labeled_rows)
    if holdout is None:
        context.evaluation = Evaluation(evaluate_model(model, [labeled_rows]).scorer)
    provenance = Provenance("the final model", "the training table", seen="all")
    return replace(context, total_row_count=table.total_row_count, provenance=provenance)


def create_holdout_context(holdout: HoldoutResult, table: LabeledTable) -> InspectionContext:
    """Create the context of the holdout model, on the rows of `table` that were held out."""
    model = replace(holdout.model, training_record={"rows": table.total_row_count})
    return replace(
        create_table_context(model, holdout.rows),
        provenance=Provenance("the holdout model", "the held-out rows", seen="none"),
        evaluation=Evaluation(holdout.scorer),
    )
