"""Builds a Triton module as text, and imports it."""

import hashlib
import linecache
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from types import ModuleType
from typing import Any

_MAX_LINE_LENGTH = 100


class CodeBlock:
    """Lines of Python, with the indentation of the next one."""

    def __init__(self) -> None:
        self.lines: list[str] = []
        self._indentation = ""

    def add(self, *lines: str) -> None:
        """Append `lines` at the current indentation."""
        self.lines += [f"{self._indentation}{line}".rstrip() for line in lines]

    @contextmanager
    def indent(self, header: str) -> Iterator[None]:
        """Append `header`, such as a `for` statement, and indent what is added inside."""
        self.add(header)
        outer_indentation = self._indentation
        self._indentation += "    "
        yield
        self._indentation = outer_indentation


class SourceModule:
    """The source of a module of Triton functions.

    imports: modules of `glassnet.engine.gpu`, whose public names the functions may use.
    """

    def __init__(self, *imports: str) -> None:
        header = ["import triton", "import triton.language as tl"]
        header += [f"from glassnet.engine.gpu.{name} import *" for name in ("elementary", *imports)]
        self._sections = ["\n".join(header)]
        self._function_names: dict[tuple[str, ...], str] = {}

    def add_function(
        self, name: str, parameters: Sequence[str], body: CodeBlock, options: str = ""
    ) -> str:
        """Define a function, unless an equal one exists. Return its name, made unique if needed.

        options: the arguments of `triton.jit`.
        """
        key = (name, *parameters, *body.lines)
        if key not in self._function_names:
            unique_name = re.sub(r"\W", "_", name, flags=re.ASCII)
            while unique_name in self._function_names.values():
                unique_name += "_"
            self._function_names[key] = unique_name
            signature = f"def {unique_name}({', '.join(parameters)}):"
            if len(signature) > _MAX_LINE_LENGTH:
                parameter_lines = "".join(f"    {parameter},\n" for parameter in parameters)
                signature = f"def {unique_name}(\n{parameter_lines}):"
            decorator = f"@triton.jit({options})" if options else "@triton.jit"
            body_lines = (f"    {line}".rstrip() for line in body.lines)
            self._sections.append("\n".join([decorator, signature, *body_lines]))
        return self._function_names[key]

    @property
    def text(self) -> str:
        return "\n\n\n".join(self._sections) + "\n"

    def load(self) -> Any:
        """Execute the source, and return the module."""
        text = self.text
        filename = f"glassnet kernels {hashlib.sha256(text.encode()).hexdigest()[:16]}"
        # Triton reads a function's source with `inspect`, which looks in this cache.
        linecache.cache[filename] = (len(text), None, text.splitlines(keepends=True), filename)
        module = ModuleType("glassnet_kernels")
        exec(compile(text, filename, "exec"), vars(module))
        return module
