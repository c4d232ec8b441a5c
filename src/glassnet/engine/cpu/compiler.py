"""Compiles and caches the kernels. This is the only module that uses Numba's private API.

By default, Numba optimizes and assembles a function again inside each of its callers, which takes
a minute for these kernels. Here a kernel is only translated to LLVM IR, and a `KernelEntryPoint`
optimizes everything that it calls in one pass:

    KernelEntryPoint      called from Python; compiled once per dtype and cached on disk
      @root_kernel        the one function that an entry point calls
        @kernel           compiled as a separate function
        @inline_kernel    inlined into each caller

Kernels take positional arguments only. `compile_callback` compiles one kernel on its own, for a
formula that the entry points do not contain.
"""

import hashlib
import pickle
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache, cached_property
from pathlib import Path
from types import FunctionType
from typing import Any, cast

import numba
from llvmlite import binding, ir
from numba import types
from numba.core import caching, ccallback, cgutils, codegen, compiler, event, registry, serialize
from numba.extending import intrinsic

from glassnet.engine.cpu import host
from glassnet.errors import InputError

# Emits a call to a kernel with the given LLVM values as arguments.
type CallEmitter = Callable[[list[ir.Value]], Any]
# Emits the code for a call site, given a `CallEmitter` and the call site's arguments.
type CallWrapper = Callable[[ir.IRBuilder, CallEmitter, list[ir.Value]], Any]
type CompiledKernel = Callable[[Any, int], None]

# The sources that kernels are generated from, as glob patterns relative to the package directory.
KERNEL_SOURCE_PATTERNS = ("nn/**/*.py", "engine/interface.py", "engine/cpu/**/*.py")

_ROOT_ATTRIBUTE = "nounwind"  # true of every kernel, and leaves inlining to LLVM
_CACHE_DIRECTORY_HINT = "set NUMBA_CACHE_DIR to a writable directory to cache it"

VOID_POINTER = cgutils.voidptr_t


def kernel[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile `function` for calls from other kernels, which never inline it."""
    return create_kernel(function, "noinline")


def inline_kernel[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile `function` for calls from other kernels, which always inline it."""
    return create_kernel(function, "alwaysinline")


def root_kernel[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile `function` as the kernel that an entry point calls.

    The kernels below it get internal linkage, so LLVM may drop their unused arguments: a kernel
    reads only a few fields of a `WorkspaceLayout`.
    """
    return create_kernel(function, _ROOT_ATTRIBUTE)


def create_kernel[Function: Callable[..., Any]](
    function: Function, attribute: str, call_wrapper: CallWrapper | None = None
) -> Function:
    """Return a Numba intrinsic that calls `function`, translated for the caller's argument types.

    attribute: the LLVM function attribute that controls inlining.
    call_wrapper: emits each call site, instead of a single call.
    """

    def resolve_types(typing_context: Any, *argument_types: Any) -> Any:
        argument_types = tuple(types.unliteral(numba_type) for numba_type in argument_types)
        translated = _translate_to_ir(function, argument_types, attribute)

        def generate_code(context: Any, builder: ir.IRBuilder, _: Any, packed: Any) -> Any:
            def emit_call(arguments: list[ir.Value]) -> Any:
                # Kernels raise no exceptions, so there is no status to propagate.
                _, result = context.call_internal_no_propagate(
                    builder, translated.fndesc, translated.signature, arguments
                )
                return result

            context.add_linking_libs([translated.library])
            arguments = unpack_tuple(builder, packed[0])
            if call_wrapper:
                return call_wrapper(builder, emit_call, arguments)
            return emit_call(arguments)

        return_type = translated.signature.return_type
        return return_type(types.StarArgTuple.from_types(argument_types)), generate_code

    resolve_types.__name__ = function.__name__
    resolve_types.__doc__ = function.__doc__
    kernel_function = intrinsic(resolve_types)
    kernel_function.python_function = function
    return cast(Function, kernel_function)


@cache
def _translate_to_ir(
    function: Callable[..., Any], argument_types: tuple[Any, ...], attribute: str
) -> Any:
    flags = compiler.Flags()
    flags.no_compile = True
    flags.no_cpython_wrapper = True
    flags.no_cfunc_wrapper = True
    flags.nrt = False  # without Numba's runtime, a kernel that allocates fails to compile
    flags.error_model = "numpy"  # and no fastmath, which would remove the checks for NaN
    target = registry.cpu_target
    library = _UnoptimizedLibrary(target.target_context.codegen(), function.__qualname__)
    library.attribute = attribute
    return compiler.compile_extra(
        typingctx=target.typing_context,
        targetctx=target.target_context,
        func=function,
        args=argument_types,
        return_type=None,
        flags=flags,
        locals={},
        library=library,
    )


class _HandTunedLibrary(codegen.JITCodeLibrary):
    """Holds code whose loops are vectorized and tiled by hand."""

    def add_ir_module(self, module: ir.Module) -> None:
        for function in module.functions:
            if not function.is_declaration:
                # `optsize` keeps LLVM from unrolling the loops again, which would slow down both
                # short loops and compilation.
                function.attributes.add("optsize")
        super().add_ir_module(module)


class _UnoptimizedLibrary(_HandTunedLibrary):
    """Holds a kernel's LLVM IR for an entry point to link, and generates no machine code."""

    attribute: str

    def add_ir_module(self, module: ir.Module) -> None:
        for function in module.functions:
            if not function.is_declaration:
                function.attributes.add(self.attribute)
        super().add_ir_module(module)

    def _optimize_final_module(self) -> None:
        pass

    def _finalize_final_module(self) -> None:
        if self.attribute == _ROOT_ATTRIBUTE:
            for function in self._final_module.functions:
                if function.linkage == binding.Linkage.linkonce_odr:
                    function.linkage = "internal"
        self._finalized = True


class KernelEntryPoint:
    """Decorates a `function(job, thread_index)` that Python calls, and which releases the GIL.

    job: a named tuple. The types of all its fields must follow from `job.workspaces.dtype`.
    """

    def __init__(self, function: Callable[[Any, int], None]) -> None:
        # Numba names its cache files after the function, and checks only that function's file for
        # changes. With the hash in the name, a change to any kernel or formula is a cache miss.
        function.__qualname__ += "_" + hash_kernel_sources()
        self._function = function
        self._kernels_by_dtype: dict[object, CompiledKernel] = {}

    @cached_property
    def _dispatcher(self) -> Any:
        dispatcher = numba.njit(self._function, nogil=True, _nrt=False, no_cfunc_wrapper=True)
        is_cached = _enable_disk_cache(dispatcher, self._function)
        cache_hint = "this happens once per dtype" if is_cached else _CACHE_DIRECTORY_HINT
        event.register("numba:compile", _CompileListener(dispatcher, cache_hint))
        return dispatcher

    def has_empty_cache(self) -> bool:
        """Return whether there is a disk cache, and it holds this entry point for no dtype."""
        _check_jit_enabled()
        disk_cache = self._dispatcher._cache
        return isinstance(disk_cache, _DiskCache) and disk_cache.is_empty()

    def compile_for(self, job: Any) -> CompiledKernel:
        """Return the machine code for `job`; the first call compiles it or loads it from disk."""
        # Keyed by dtype, because inferring the type of a job takes longer than predicting a row.
        dtype = job.workspaces.dtype
        compiled = self._kernels_by_dtype.get(dtype)
        if compiled is None:
            _check_jit_enabled()
            compiled = self._dispatcher.compile((numba.typeof(job), numba.int64))
            self._kernels_by_dtype[dtype] = compiled
        return compiled


def compile_callback(kernel_function: Any, argument_types: tuple[Any, ...], cache_key: str) -> int:
    """Compile a kernel that returns None as a C function, or load it from disk; return its address.

    cache_key: identifies `argument_types`. Numba keeps the code until the process ends.
    """
    _check_jit_enabled()
    original = kernel_function.python_function
    function = FunctionType(original.__code__, original.__globals__)
    # One cache file per key, so that concurrent processes never write different code to a file.
    function.__qualname__ += f"_{hash_kernel_sources()}_{cache_key}"
    callback = ccallback.CFunc(
        function,
        (argument_types, types.void),
        locals={},
        options={"error_model": "numpy"},
        pipeline_class=_CallbackPipeline,
    )
    _enable_disk_cache(callback, function)
    callback.compile()
    return cast(int, callback.address)


class _CallbackPipeline(compiler.Compiler):
    """Numba's default pipeline, compiling into a `_HandTunedLibrary`."""

    def __init__(self, typing_context: Any, target_context: Any, _: None, *arguments: Any) -> None:
        library = _HandTunedLibrary(target_context.codegen(), "callback")
        library.enable_object_caching()
        super().__init__(typing_context, target_context, library, *arguments)


def _check_jit_enabled() -> None:
    if numba.config.DISABLE_JIT:
        raise InputError(
            "NUMBA_DISABLE_JIT is set, but the CPU engine's kernels are vector code that Python "
            "cannot interpret; unset it, or set it to 0"
        )


def _enable_disk_cache(compiled_function: Any, function: Callable[..., Any]) -> bool:
    """Give a dispatcher or a callback a disk cache; return whether a directory is writable."""
    try:
        compiled_function._cache = _DiskCache(function)
    except RuntimeError:
        return False
    return True


class _DiskCache(caching.FunctionCache):
    """Numba's cache, in which a file that cannot be read or written costs only a compilation."""

    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__(function)
        self._cache_file = _VerifiedCacheFile(self.cache_path, self._impl.filename_base, None)

    def is_empty(self) -> bool:
        names = (path.name for path in Path(self.cache_path).iterdir())
        return not any(name.startswith(self._impl.filename_base) for name in names)

    def load_overload(self, signature: object, target_context: object) -> Any:
        # Numba would first import all its implementations, which only compilation needs: 0.3 s.
        return self._load_overload(signature, target_context)

    def save_overload(self, signature: object, result: object) -> None:
        try:
            super().save_overload(signature, result)
        except OSError as error:
            _print_once(
                f"glassnet: cannot save the engine in {self.cache_path} ({error.strerror}); "
                + _CACHE_DIRECTORY_HINT
            )


class _VerifiedCacheFile(caching.IndexDataCacheFile):
    """Stores each entry in its own file, with a checksum; a damaged entry is a cache miss.

    Numba's index raises if it is truncated, and concurrent processes can give two entries one file.
    """

    def load(self, key: object) -> Any:
        try:
            checksum, payload = self._load_data(self._get_file_name(key))
            return pickle.loads(payload) if hashlib.sha256(payload).digest() == checksum else None
        except Exception:  # unpickling a damaged file can raise anything
            return None

    def save(self, key: object, data: object) -> None:
        payload = serialize.dumps(data)
        self._save_data(self._get_file_name(key), (hashlib.sha256(payload).digest(), payload))

    def _get_file_name(self, key: object) -> str:
        digest = hashlib.sha256(repr((numba.__version__, key)).encode()).digest()
        return cast(str, self._data_name(int.from_bytes(digest[:8])))


@cache
def hash_kernel_sources() -> str:
    """Hash what the generated code depends on: the register width and the kernels' sources."""
    package_directory = Path(__file__).parents[2]
    digest = hashlib.sha256(bytes([host.REGISTER_BYTES]))
    for pattern in KERNEL_SOURCE_PATTERNS:
        for path in sorted(package_directory.glob(pattern)):
            digest.update(path.read_bytes())
    return digest.hexdigest()[:16]


class _CompileListener(event.Listener):
    """Explains the delay when an entry point is not in the disk cache."""

    def __init__(self, dispatcher: object, cache_hint: str) -> None:
        self._dispatcher = dispatcher
        self._cache_hint = cache_hint

    def on_start(self, event: event.Event) -> None:
        if event.data["dispatcher"] is self._dispatcher:
            _print_once(f"glassnet: compiling the engine for this machine; {self._cache_hint}")

    def on_end(self, event: event.Event) -> None:
        pass


@cache
def _print_once(message: str) -> None:
    print(message, file=sys.stderr, flush=True)


# Wrappers of Numba's code generation utilities, for the `simd` package.


def unpack_tuple(builder: ir.IRBuilder, value: ir.Value) -> list[ir.Value]:
    """Return the elements of a Numba tuple."""
    return list(cgutils.unpack_tuple(builder, value))


def allocate_variable(builder: ir.IRBuilder, value_type: ir.Type) -> ir.Value:
    """Allocate a zeroed stack variable in the function's entry block, and return its address."""
    return cgutils.alloca_once(builder, value_type)


def create_variable(builder: ir.IRBuilder, initial_value: ir.Value) -> ir.Value:
    """Allocate a stack variable, store `initial_value` in it, and return its address."""
    return cgutils.alloca_once_value(builder, initial_value)


def declare_function(builder: ir.IRBuilder, name: str, signature: ir.FunctionType) -> ir.Function:
    """Return the function `name` of the current module, which is declared if necessary."""
    return cgutils.get_or_insert_function(builder.module, signature, name)


@contextmanager
def emit_loop(builder: ir.IRBuilder, count: ir.Value) -> Iterator[ir.Value]:
    """Emit the body of the `with` block as a loop over range(count); yield the loop index."""
    with cgutils.for_range(builder, count) as loop:
        yield loop.index
