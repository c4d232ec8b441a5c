"""The commands that select the data: settings, links and files. Each may return a message."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from glassnet.errors import InputError
from glassnet.lab.experiments import EXPERIMENTS
from glassnet.lab.reading import read_column_names
from glassnet.lab.session import Session
from glassnet.lab.settings import TABLE_FIELDS, Settings
from glassnet.lab.uploads import SavedModel, UploadedFile
from glassnet.utils.formatting import truncate_text

_MAX_TARGET_CANDIDATES = 5


def update_settings(session: Session, **changes: Any) -> str:
    """Validate and apply `changes`, which are fields of `Settings`."""
    return _apply_with_target(session, _resolve_changes(session, session.settings, changes))


def open_link(session: Session, settings: Mapping[str, Any]) -> str:
    """Apply the `settings` of a URL. Those of a table that is not open wait for its file.

    A link that names a dataset or an experiment uses the defaults for the settings that it omits.
    """
    base = session.settings
    if "data" in settings or "experiment" in settings:
        base = base.get_defaults()
    if experiment := EXPERIMENTS.get(str(settings.get("experiment"))):
        settings = {**experiment.get_step_settings(0), **settings}
    requested = _resolve_changes(session, base, settings)
    if requested.data == "table" and not _has_target(session.table, requested):
        session.pending_settings = requested
        column = f" with the column {truncate_text(requested.target)}" if requested.target else ""
        return f"This link is for a table{column}. Open the file to apply its settings."
    is_new_experiment = requested.experiment not in ("", session.settings.experiment)
    session.apply_settings(requested, is_new_task=is_new_experiment)
    return ""


def open_files(session: Session, files: list[UploadedFile], reading: Mapping[str, Any]) -> str:
    """Open a table, a saved model, or one of each.

    reading: values of `READING_FIELDS`; the others are those of a pending link, or are inferred.
    """
    tables = [file for file in files if not file.is_model]
    models = [SavedModel.from_file(file) for file in files if file.is_model]
    if len(tables) > 1 or len(models) > 1:
        raise InputError("the lab opens one table and one model at a time")
    # A model that already has its table does not keep the user from opening an unrelated one.
    can_close_model = session.table is not None and not models
    table = session.table = tables[0] if tables else session.table
    model = session.saved_model = models[0] if models else session.saved_model
    if table is None:
        return "The model is open. Now open its table."

    settings = session.pending_settings or session.settings.with_changes({"data": "table"})
    if tables and not session.pending_settings:
        settings = replace(settings, **Settings().get_values(*TABLE_FIELDS))
    settings = settings.with_changes(reading)
    if model is None:
        return _apply_with_target(session, settings, is_new_task=True)
    try:
        session.apply_settings(settings.with_changes(model.get_settings()), is_new_task=True)
    except InputError as error:
        mismatch = f"{model.name} cannot be used with {table.name}"
        if not can_close_model:
            cause = str(error).removeprefix(f"{table.name}: ")
            remedy = "Open it together with its own table" if models else "Or close the model"
            raise InputError(f"{mismatch}: {cause}. {remedy}") from None
        session.saved_model = None
        _apply_with_target(session, settings, is_new_task=True)
        return f"{mismatch}, so it was closed."
    return ""


def close_model(session: Session) -> None:
    """Close the saved model. A run on its table starts again from random weights."""
    is_active = session.get_active_model(session.settings) is not None
    session.saved_model = None
    session.apply_settings(session.settings, is_new_task=is_active)


def close_table(session: Session) -> None:
    """Close the table and its model. A run on that table gives way to the default dataset."""
    session.table = None
    session.saved_model = None
    if session.settings.data == "table":
        session.apply_settings(Settings())


def _resolve_changes(session: Session, base: Settings, changes: Mapping[str, Any]) -> Settings:
    """Return `base` with `changes`. Selecting the table also selects its saved model."""
    if session.saved_model and changes.get("data") == "table" and base.data != "table":
        changes = {**session.saved_model.get_settings(), **changes}
    return base.with_changes(changes)


def _has_target(table: UploadedFile | None, settings: Settings) -> bool:
    try:
        return table is not None and settings.target in read_column_names(table, settings)
    except InputError:  # the reading settings are those of another file
        return False


def _apply_with_target(session: Session, settings: Settings, *, is_new_task: bool = False) -> str:
    """Apply `settings`. If the table lacks their target, use its last column that can be one."""
    table = session.table
    needs_target = settings.data == "table" and not session.get_active_model(settings)
    if table is None or not needs_target or _has_target(table, settings):
        session.apply_settings(settings, is_new_task=is_new_task)
        return ""
    errors = []
    for column_name in reversed(read_column_names(table, settings)[-_MAX_TARGET_CANDIDATES:]):
        try:
            session.apply_settings(replace(settings, target=column_name), is_new_task=True)
        except InputError as error:
            errors.append(error)
            continue
        if not settings.target:
            return ""
        return (
            f"{table.name} has no column {truncate_text(settings.target)}, "
            f"so the target is {truncate_text(column_name)}."
        )
    # An error that names an option has a remedy, unlike one about an unsuitable target.
    raise max(errors, key=lambda error: "--" in str(error))
