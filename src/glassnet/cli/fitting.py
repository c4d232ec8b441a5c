"""What `train` and `tune` do around `fit_table`: read the files, print, and write the outputs."""

import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, nullcontext
from functools import partial
from pathlib import Path
from time import monotonic
from typing import Any, NamedTuple

from glassnet.cli.messages import print_messages
from glassnet.cli.options import get_default_report_path, get_read_options, get_table_name
from glassnet.cli.output import (
    format_holdout,
    format_table_summary,
    search_with_leaderboard,
)
from glassnet.cli.target_options import get_target_config, get_task
from glassnet.cluster.connection import connect_executor
from glassnet.cluster.executor import LOCAL_EXECUTOR, Future
from glassnet.engine.cpu.precompile import precompile_evaluation
from glassnet.errors import InputError
from glassnet.io.files import find_files
from glassnet.preprocessing.dataset import ColumnRoles, LabeledTable
from glassnet.preprocessing.leakage import find_leaking_columns
from glassnet.tabular.checkpoints import lock_checkpoints
from glassnet.tabular.config import ExecutionConfig, FitConfig, SingleNetworkConfig
from glassnet.tabular.csv_output import write_csv
from glassnet.tabular.evaluation import HoldoutResult, create_holdout_frame
from glassnet.tabular.linear_network import is_linear_model
from glassnet.tabular.model import TableModel
from glassnet.tabular.pipeline import FitCallbacks, FitResult, fit_table
from glassnet.tabular.smooth import is_smooth_model
from glassnet.tabular.source import TableSource, read_files
from glassnet.utils.atomic_write import check_default_path, check_output_paths, write_atomically
from glassnet.utils.formatting import format_list


class _OutputPaths(NamedTuple):
    model: Path
    report: Path | None
    holdout: Path | None


def run_fit_command(options: Mapping[str, Any], tune_deadline: float | None = None) -> None:
    """Fit and save a model.

    options: the command's parameters, by name.
    tune_deadline: when tuning must end, on the monotonic clock; None for no tuning.
    """
    single_network = SingleNetworkConfig.from_options(options)
    target_config = get_target_config(options)
    roles = _get_column_roles(options)._replace(loss=target_config.loss.name)
    outputs = _get_output_paths(options)
    tunes = tune_deadline is not None
    # The report's worked example is computed in float64.
    dtype_names = ["float32", "float64"] if outputs.report else ["float32"]
    is_local = options["device"] == "cpu" and not options["scheduler"]
    with (
        precompile_evaluation(dtype_names) if is_local else nullcontext(),
        connect_executor(options["scheduler"]) as executor,
    ):
        execution = ExecutionConfig(
            show_progress=True,
            device=options["device"],
            executor=executor,
            precision=options["precision"],
        )
        execution.check_device()
        stream = False if tunes else options["stream"]
        source = _read_source(options, roles, outputs, execution, stream)
        leaking_columns = source.executor.run_task(find_leaking_columns, source.table)
        summarize = partial(format_table_summary, leaking_columns=leaking_columns)
        print(source.executor.run_task(summarize, source.table))
        print_messages(*source.get_warnings())

        config = FitConfig(
            seed=options["seed"],
            target=target_config,
            single_network=single_network,
            tune_seconds=None if tune_deadline is None else tune_deadline - monotonic(),
            distills=options.get("distill", False),
            checkpoint_directory=Path(f"{outputs.model}.{'tuning' if tunes else 'training'}"),
            execution=execution,
        )
        callbacks = FitCallbacks(
            on_resume=print_messages,
            on_holdout_scored=partial(_print_holdout, source),
            run_search=search_with_leaderboard,
        )
        can_resume = tunes or bool(source.partitions)
        directory = config.checkpoint_directory if can_resume else None
        with lock_checkpoints(directory), _explain_interrupt(can_resume):
            result = fit_table(source, config, callbacks)
            print_messages(*result.warnings)
            result.model.training_record["leaks"] = leaking_columns
            table_name = format_list([path.name for path in options["files"]], 3)
            _write_outputs(source, result, outputs, "" if table_name == "-" else table_name)
            result.remove_checkpoints()


def _get_output_paths(options: Mapping[str, Any]) -> _OutputPaths:
    default_path = Path(f"{get_table_name(options['files'])}.glassnet")
    model_path = options["out"] or check_default_path(default_path, "--out")
    report_path = None
    if options["no_report"] and options["report"]:
        raise InputError("--report and --no-report cannot be combined")
    if not options["no_report"]:
        default_path = get_default_report_path(model_path)
        report_path = options["report"] or check_default_path(default_path, "--report")
    return _OutputPaths(model_path, report_path, options["held_out"])


def _read_source(
    options: Mapping[str, Any],
    roles: ColumnRoles,
    outputs: _OutputPaths,
    execution: ExecutionConfig,
    stream: bool | None,
) -> TableSource:
    paths = options["files"]
    executor = execution.executor
    stream = _resolve_streaming(paths, stream, executor.is_remote)
    if executor.is_remote and stream is not False:  # the workers have another working directory
        paths = [path.absolute() for path in paths]
    task = partial(find_files, paths)
    files = (executor if stream else LOCAL_EXECUTOR).run_task(task)
    check_output_paths(outputs, [file.path for file in files])
    return read_files(files, roles, get_read_options(options), execution, stream)


def _resolve_streaming(paths: list[Path], stream: bool | None, is_remote: bool) -> bool | None:
    """Return whether to stream, or None to leave that to the table's size."""
    if any(str(path) == "-" or path.is_fifo() for path in paths):
        if stream:
            raise InputError("--stream reads the table twice, and so needs files, not a pipe")
        return False
    is_single_file = len(paths) == 1 and paths[0].is_file()
    if stream is None and is_remote and not is_single_file:
        return True
    return stream


def _get_column_roles(options: Mapping[str, Any]) -> ColumnRoles:
    column_types: dict[str, str] = {}
    for column_type in ("ignore", "category", "number", "date", "text"):
        for name in options[column_type] or ():
            if column_types.setdefault(name, column_type) != column_type:
                raise InputError(
                    f"column {name} can have only one of --ignore, --category, --number, --date "
                    "and --text"
                )
    return ColumnRoles(
        column_types=dict(sorted(column_types.items())),
        target=tuple(options["target"]),
        task=get_task(options),
        group_column=_get_single_value(options, "group"),
        time_column=_get_single_value(options, "time_column"),
        weight_column=_get_single_value(options, "weight"),
        exposure_column=_get_single_value(options, "exposure"),
    )


def _get_single_value(options: Mapping[str, Any], name: str) -> str | None:
    values: list[str | None] = options[name] or [None]
    if len(values) > 1:
        raise InputError(f"--{name.replace('_', '-')} takes one column; got {format_list(values)}")
    return values[0]


def _print_holdout(source: TableSource, holdout: Future) -> None:
    print(source.executor.run_task(format_holdout, source.table, holdout), flush=True)


@contextmanager
def _explain_interrupt(can_resume: bool) -> Iterator[None]:
    try:
        yield
    except KeyboardInterrupt:
        if can_resume:
            sys.exit("glassnet: interrupted. Run the same command to resume.")
        raise


def _write_outputs(
    source: TableSource, result: FitResult, outputs: _OutputPaths, table_name: str
) -> None:
    result.model.save(outputs.model)
    if is_linear_model(result.model):
        print_messages("The model is linear, as that predicts better than the ensemble.")
    elif is_smooth_model(result.model):
        print_messages(
            "The target is nearly noise-free, so the model is a few small networks trained by "
            "Levenberg-Marquardt."
        )
    row_count = result.trained_row_count
    prefix = "all " if row_count == result.model.training_record["rows"] else ""
    precision = result.model.training_precision
    suffix = "" if precision == "float32" else f" with {precision} products"
    print_messages(f"Saved {outputs.model}, trained on {prefix}{row_count:,} rows{suffix}.")
    if (threshold := result.model.target.threshold) is not None:
        print_messages(f"Its threshold is {threshold:.3g}.")
    if outputs.holdout and result.holdout is not None:
        frame = source.executor.run_task(create_holdout_frame, source.table, result.holdout)
        with write_atomically(outputs.holdout) as stream:
            write_csv(frame, stream)
    elif outputs.holdout:
        print_messages(f"No rows were held out, so --held-out did not write {outputs.holdout}.")
    if outputs.report:
        task = partial(_render_report, result.model, outputs.model.name, table_name)
        html = source.executor.run_task(task, source.table, result.holdout)
        with write_atomically(outputs.report) as stream:
            stream.write(html.encode())
        print_messages(f"Saved {outputs.report}; open it in a browser.")


def _render_report(
    model: TableModel,
    model_name: str,
    table_name: str,
    table: LabeledTable,
    holdout: HoldoutResult | None,
) -> str:
    from glassnet.report.report import create_training_report

    return create_training_report(model, table, holdout, model_name, table_name).render_html()
