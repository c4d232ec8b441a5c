"""The variables of a table model: its columns, in the user's names and units."""

from functools import partial
from math import isclose

import numpy as np

from glassnet.analysis.context import ColumnGetter, Variable
from glassnet.analysis.dates import (
    PERIOD_DAYS,
    add_date_components,
    convert_days_to_years,
    convert_years_to_days,
)
from glassnet.io.schema import BOOLEAN, DATE
from glassnet.preprocessing.encoder import Encoder
from glassnet.preprocessing.transforms import InputTransform
from glassnet.tabular.explanation import MISSING_LABEL
from glassnet.utils.typing import Array

_MIN_IDENTIFIER_CATEGORIES = 20
_MAX_NAMED_CATEGORIES = 1000
_MIN_UNIQUE_ROWS = 5


def mask_identifiers(variable: Variable, row_count: int) -> Variable:
    """Number the categories of `variable` if they may be identifiers or free text.

    That is assumed if there are more than half the table's `row_count`, or very many; in a
    small table, if every row has its own.
    """
    category_count = len(variable.categories)
    limit = min(max(_MIN_IDENTIFIER_CATEGORIES, row_count / 2), _MAX_NAMED_CATEGORIES)
    is_unique = category_count >= row_count >= _MIN_UNIQUE_ROWS
    if category_count <= limit and not is_unique:
        return variable
    numbers = tuple(f"#{index + 1}" for index in range(category_count))
    return variable._replace(categories=numbers, is_masked=True)


def create_table_variables(encoder: Encoder, matrix: Array, row_count: int) -> list[Variable]:
    """Create one variable per column of `encoder`.

    matrix: (columns, rows), the result of `Encoder.to_matrix`.
    row_count: the size of the table, as in `mask_identifiers`.
    """
    inputs_by_column = encoder.input_indices_by_column
    variables = []
    for index, column in enumerate(encoder.columns):
        if column.column_type == BOOLEAN:
            categories = [word or str(value) for value, word in enumerate(column.boolean_words)]
        else:
            categories = [category or MISSING_LABEL for category in encoder.categories[index]]
        variable = Variable(
            column_index=index,
            name=column.name,
            values=matrix[index],
            input_indices=inputs_by_column[index],
            encode=partial(_encode_inputs, encoder, inputs_by_column[index]),
            categories=tuple(categories),
            unit=column.value_unit,
        )
        if column.column_type == DATE:
            variable = _create_date_variable(encoder, variable)
        variables.append(mask_identifiers(variable, row_count))
    for scorer in encoder.text_scorers:
        for index, label in zip(scorer.column_indices, scorer.labels, strict=True):
            # The column's name selects the first score. The others are selected as components.
            is_first = index == scorer.column_indices[0]
            variables[index] = variables[index]._replace(
                unit=label if is_first else "",
                component="" if is_first else label,
                linked_indices=tuple(scorer.column_indices),
            )
    return variables


def get_input_names(encoder: Encoder, variables: list[Variable]) -> list[str]:
    """Return the label of each input of `encoder`, without the categories of masked `variables`."""
    names = [transform.label for transform in encoder.transforms]
    for variable in variables:
        if variable.is_masked and len(variable.input_indices) > 1:
            for number, input_index in enumerate(variable.input_indices, start=1):
                names[input_index] = f"{variable.name} (input {number})"
    return names


def _encode_inputs(
    encoder: Encoder, input_indices: list[int], get_column: ColumnGetter
) -> list[Array]:
    def get_encoder_column(column_index: int) -> Array:
        values = get_column(column_index)
        is_date = encoder.columns[column_index].column_type == DATE
        return convert_years_to_days(values) if is_date else values

    return [encoder.transforms[index].apply(get_encoder_column, np) for index in input_indices]


def _create_date_variable(encoder: Encoder, variable: Variable) -> Variable:
    components_by_input = {
        index: _find_components(encoder.transforms[index], variable.column_index)
        for index in variable.input_indices
    }

    def restrict_inputs(component: Variable, names: list[str]) -> Variable:
        indices = [index for index, found in components_by_input.items() if found & set(names)]
        encode = partial(_encode_inputs, encoder, indices)
        return component._replace(input_indices=indices, encode=encode)

    variable = variable._replace(values=convert_days_to_years(variable.values))
    cycles = set[str]().union(*components_by_input.values())
    return add_date_components(variable, cycles, restrict_inputs)


def _find_components(transform: InputTransform, column_index: int) -> set[str]:
    """Return the components of the date column `column_index` that `transform` depends on."""
    if transform.sources:
        return set().union(
            *(_find_components(source, column_index) for source in transform.sources)
        )
    if transform.column_index != column_index:
        return set()
    if transform.formula != "cycle":
        return {"trend"}
    _, period, _ = transform.constants
    return {name for name, days in PERIOD_DAYS.items() if isclose(days, period, rel_tol=1e-3)}
