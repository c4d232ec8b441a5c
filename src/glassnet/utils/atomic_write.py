"""Output files: path validation, and writes that never leave a partial file."""

import secrets
import shutil
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from os import fstat, fsync
from os.path import samestat
from pathlib import Path
from typing import IO

from glassnet.errors import InputError

# Near the start of every model file and every page, in all releases.
_OUTPUT_SIGNATURES = (
    b'{"__metadata__":{"glassnet":',
    b"default-src 'none'; script-src 'unsafe-inline' 'unsafe-eval'; style-src 'unsafe-inline'",
)


def check_output_paths(outputs: Sequence[Path | None], inputs: Sequence[Path]) -> None:
    """Raise InputError if an output path is an input, is repeated, or is not writable.

    Commands call this before any expensive work. `None` entries of `outputs` are skipped.
    """
    paths = [path for path in outputs if path is not None]
    input_statuses = [path.stat() for path in inputs if path.exists()]
    if Path("-") in inputs:
        with suppress(OSError):  # standard input may have no file descriptor
            input_statuses.append(fstat(sys.stdin.fileno()))
    for path in paths:
        if path.is_file() and any(samestat(path.stat(), status) for status in input_statuses):
            raise InputError(f"{path} is an input of this command; write to another file")
        if sum(path.resolve() == other.resolve() for other in paths) > 1:
            raise InputError(f"{path} is given for two outputs; use a different path for each")
        if path.is_dir():
            raise InputError(f"{path} is a directory; expected a file path")
        if path.is_file() or not path.exists():
            with _translate_os_errors(path):
                if path.exists():
                    path.open("ab").close()
                temporary_path = _make_temporary_path(path)
                temporary_path.touch()
                temporary_path.unlink()


def check_default_path(path: Path, option: str) -> Path:
    """Return the default output `path`; raise InputError if a file of the user's is there.

    option: the command's option that selects another path.
    """
    if path.is_file():
        with path.open("rb") as stream:
            start = stream.read(1000)
        if not any(signature in start for signature in _OUTPUT_SIGNATURES):
            raise InputError(
                f"{path} exists and was not written by glassnet; move it, or specify {option}"
            )
    return path


@contextmanager
def write_atomically(path: Path) -> Iterator[IO[bytes]]:
    """Yield a binary stream whose content replaces `path` atomically, after an fsync.

    If the block raises, `path` is unchanged. A pipe or a device is written directly.
    """
    if path.exists() and not path.is_file():
        with _translate_os_errors(path), path.open("wb") as stream:
            yield stream
        return
    temporary_path = _make_temporary_path(path)
    try:
        with _translate_os_errors(path), temporary_path.open("xb") as stream:
            if path.exists():
                shutil.copymode(path, temporary_path)
            yield stream
            stream.flush()
            fsync(stream.fileno())
        temporary_path.replace(path.resolve())
    finally:
        temporary_path.unlink(missing_ok=True)


def _make_temporary_path(path: Path) -> Path:
    # A rename is atomic only within one file system, so use the directory of the target.
    return path.resolve().with_name(f".glassnet-{secrets.token_hex(4)}.partial")


@contextmanager
def _translate_os_errors(path: Path) -> Iterator[None]:
    """Re-raise an OSError, other than a broken pipe, as an InputError that names `path`."""
    try:
        yield
    except BrokenPipeError:
        raise
    except OSError as error:
        raise InputError(f"cannot write {path}: {error.strerror or error}") from None
