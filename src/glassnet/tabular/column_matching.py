"""Finds the columns of a model's training table in a table to predict."""

from functools import lru_cache

from glassnet.errors import InputError
from glassnet.io.layout import find_column_indices, has_default_names


@lru_cache(maxsize=32)
def match_column_names(
    training_names: tuple[str, ...],
    target_names: tuple[str, ...],
    table_names: tuple[str, ...],
    has_column_names: bool,
    requested_names: tuple[str, ...],
) -> list[int]:
    """Return the index in a table of each of `requested_names`, by name or else by position."""
    if has_column_names:
        is_unnamed = has_default_names([*training_names]) or has_default_names([*table_names])
        by_position = is_unnamed and set(training_names).isdisjoint(table_names)
    else:  # unless it is a file without a header that has the training file's target too
        by_position = {*table_names} != {*training_names, *target_names}
    if by_position and len(table_names) != len(training_names):
        raise InputError(
            f"X has {len(table_names)} features, but the model is expecting {len(training_names)} "
            "features as input"
        )
    names = training_names if by_position else table_names
    return find_column_indices(names, requested_names, known_names=training_names + target_names)
