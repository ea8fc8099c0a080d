"""Checks a Triton kernel on the simulator. Triton compiles it ahead of time, so no GPU is needed."""

import math
import re
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch

from warpsmith import _engine
from warpsmith._engine import CheckReport, InputError, Undecided
from warpsmith.tensors import span_of

Grid = Sequence[int] | Callable[[dict[str, Any]], Sequence[int]]

# A tensor map's type matters to TMA reductions. Every other copy needs only the size.
MAP_TYPES = {torch.float16: "f16", torch.bfloat16: "bf16", torch.float32: "f32", torch.float64: "f64"}
MAP_TYPES_BY_SIZE = {1: "u8", 2: "i16", 4: "i32", 8: "i64"}


def check_triton(
    kernel: Any,
    grid: Grid,
    /,
    *args: Any,
    arch: str = "sm_90a",
    sample_blocks: int = 0,
    step_limit: int | None = None,
    **kwargs: Any,
) -> CheckReport:
    """Runs `kernel[grid](*args, **kwargs)` on the simulator and reports its hazards.

    `kernel` is a `triton.jit` function or what `triton.compile` gives. Tensors are on the CPU, and get the results.
    """
    try:
        from triton.compiler import CompiledKernel
        from triton.runtime import JITFunction
    except ImportError as error:
        raise Undecided("checking a Triton kernel needs Triton: pip install triton") from error

    options = _engine.CheckOptions(arch)
    options.sample_blocks, options.step_limit = sample_blocks, step_limit or options.step_limit
    if isinstance(kernel, JITFunction):
        compiled, arguments = compile_for(kernel, options.capability, args, kwargs)
    elif isinstance(kernel, CompiledKernel):
        compiled, arguments = kernel, _named_arguments(kernel, args, kwargs)
    else:
        raise InputError(
            f"expected a triton.jit function or a compiled kernel, not {type(kernel).__name__}; "
            "of an autotuned kernel, check `kernel.fn` with one configuration's arguments"
        )
    launch = TritonLaunch(compiled, grid, arguments)
    return _engine.check_on_tensors(f"{compiled.name}.ptx", launch.text(), launch.tensors, options)


def compile_for(
    kernel: Any, capability: int, args: Sequence[Any], kwargs: dict[str, Any]
) -> tuple[Any, dict[str, Any]]:
    """Specialises the kernel for these arguments exactly as a launch does."""
    from triton.backends.compiler import GPUTarget
    from triton.compiler import ASTSource, CompilationError, compile, make_backend
    from triton.runtime.jit import create_function_from_signature

    target = GPUTarget("cuda", capability, 32)
    backend = make_backend(target)
    bind = create_function_from_signature(kernel.signature, kernel.params, backend)
    try:
        arguments, specialisation, rest = bind(*args, **kwargs)
        options, signature, constants, attributes = kernel._pack_args(backend, kwargs, arguments, specialisation, rest)
    except (TypeError, KeyError) as error:
        raise InputError(f"the arguments don't fit {kernel.__name__}: {error}") from error
    try:
        return compile(ASTSource(kernel, signature, constants, attributes), target, vars(options)), arguments
    except CompilationError as error:
        raise InputError(f"{kernel.__name__} does not compile: {error}") from error
    except RuntimeError as error:
        raise Undecided(f"Triton's compiler failed on {kernel.__name__}: {error}") from error


def _named_arguments(compiled: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> dict[str, Any]:
    signature = compiled.src.signature
    variable = [name for name, kind in signature.items() if kind != "constexpr"]
    if kwargs or len(args) not in (len(signature), len(variable)):
        raise InputError(f"{compiled.name} takes these arguments, by position: {', '.join(variable)}")
    return dict(zip(variable if len(args) == len(variable) else signature, args, strict=True))


def _with_true_lines(ptx: str) -> str:
    """Newer Triton counts each line of a piece of inline assembly as a further line of the Python source."""
    pieces = re.compile(r"// begin inline asm.*?// end inline asm", re.S)
    return pieces.sub(lambda piece: re.sub(r"\.loc\s.*", "", piece[0]), ptx)


def _listed(numbers: Sequence[int]) -> str:
    return ", ".join(str(int(number)) for number in numbers)


class TritonLaunch:
    """The launch line that stands for a call of Triton's own launcher. `on_host` gives the tensor to use for each, or
    `name_of` its name in the line."""

    def __init__(
        self,
        compiled: Any,
        grid: Grid,
        arguments: dict[str, Any],
        on_host: Callable[[torch.Tensor], torch.Tensor] = lambda tensor: tensor,
        name_of: Callable[[str, Any], str] | None = None,
    ) -> None:
        grid = grid(arguments) if callable(grid) else grid
        if not isinstance(grid, Sequence) or not 1 <= len(grid) <= 3:
            raise InputError(f"a grid is a tuple of one to three sizes, not {grid!r}")
        self.compiled, self._on_host, self._name_of = compiled, on_host, name_of or self._tensor
        self.grid = (grid[0] * compiled.metadata.num_ctas, *grid[1:])
        self.tensors: list[tuple[str, int, int]] = []
        self.arguments: list[str] = []
        self.maps: Iterator[dict[str, Any]] = iter(compiled.metadata.tensordesc_meta or ())
        for name, kind in compiled.src.signature.items():
            self._add(name, kind, arguments.get(name))

    def line(self, entry: str, scratch: Sequence[str]) -> str:
        shape = f"dim3({_listed(self.grid)}), {32 * self.compiled.metadata.num_warps}, {self.compiled.metadata.shared}"
        return f"// launch: {entry}<<<{shape}>>>({', '.join([*self.arguments, *scratch])})"

    def scratch_bytes(self) -> dict[str, int]:
        names = ("global_scratch", "profile_scratch")
        return {name: getattr(self.compiled.metadata, f"{name}_size") * math.prod(self.grid) for name in names}

    def _add(self, name: str, kind: Any, value: Any) -> None:
        if isinstance(kind, tuple):
            for index, (item_kind, item) in enumerate(zip(kind, value, strict=True)):
                self._add(f"{name}[{index}]", item_kind, item)
        elif kind.startswith("tensordesc"):
            self._add_descriptor(name, value)
        elif kind.startswith("*"):
            self.arguments.append("0" if value is None else self._name_of(name, value))
        elif kind != "constexpr":
            self.arguments.append(self._number(name, kind, value))

    def text(self) -> str:
        scratch = self.scratch_bytes()
        lines = [f"// scratch: {name} u8[{size}] zeroed" for name, size in scratch.items()]
        early = " dependent" if self.compiled.metadata.launch_pdl else ""
        launch = self.line(self.compiled.name, list(scratch)) + early
        return "\n".join([_with_true_lines(self.compiled.asm["ptx"]), *lines, launch])

    @staticmethod
    def _number(name: str, kind: str, value: Any) -> str:
        if not isinstance(value, int | float):
            raise InputError(f"{name} must be a number, not {type(value).__name__}")
        if kind.startswith(("fp", "bf")):
            return repr(float(value))
        return str(int(value) - 2**64 if value >= 2**63 else int(value))

    def _tensor(self, name: str, tensor: Any) -> str:
        # triton.reinterpret wraps a tensor.
        tensor = tensor if isinstance(tensor, torch.Tensor) else getattr(tensor, "base", None)
        if tensor is None or (tensor := self._on_host(tensor)).device.type != "cpu":
            raise InputError(f"{name} must be a tensor on the CPU")
        size = span_of(tensor.shape, tensor.stride()) * tensor.itemsize if tensor.numel() else 0
        self.tensors.append((name, tensor.data_ptr(), size))
        return f"in{len(self.tensors) - 1}"

    def _add_descriptor(self, name: str, descriptor: Any) -> None:
        base = self._name_of(name, descriptor.base)
        layout = [str(int(number)) for number in (*descriptor.shape, *descriptor.strides)]
        flags = [descriptor.padding == "nan"]
        if hasattr(descriptor, "round_f32_to_tf32"):
            flags.append(descriptor.round_f32_to_tf32)
        tiling = next(self.maps, None)
        if tiling is None:
            self.arguments += [base, *layout, *(str(int(flag)) for flag in flags), *layout]
            return
        if any(flags):
            raise Undecided(f"{name}: a tensor descriptor that pads with NaN or rounds to TF32 can't be checked")
        dtype = MAP_TYPES.get(descriptor.base.dtype, MAP_TYPES_BY_SIZE[tiling["elem_size"]])
        sizes, strides = _listed(descriptor.shape[::-1]), _listed(descriptor.strides[::-1])
        box, swizzle = _listed(tiling["block_size"][::-1]), (0, 32, 64, 128)[tiling["swizzle"]]
        tensor_map = f"tensor_map({base}, {dtype}, sizes({sizes}), strides({strides}), box({box}), swizzle({swizzle}))"
        self.arguments += [tensor_map, *layout]
