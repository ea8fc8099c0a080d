"""FlashInfer-Bench: each workload of each definition becomes a problem in KernelBench's form."""

import functools
import json
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import Any

from warpsmith._engine import InputError
from warpsmith.suite.listing import Entry, Listing, decoded, files_under, member, parse_json, read_json
from warpsmith.workers.jobs import File

_FLOATS = ("float32", "float16", "bfloat16")
_INTEGER_LIMITS = {"int64": 1024, "int32": 1024, "int16": 1024, "int8": 128}
_SMALL_FLOATS = {"float8_e4m3fn": "float8_e4m3fn", "float8_e5m2": "float8_e5m2", "float4_e2m1": "float4_e2m1fn_x2"}

# Recorded tensors are offsets, lengths and tables, which the judge must not draw afresh: it leaves buffers as they are.
_MODEL = """

import torch


class {name}(torch.nn.Module):
    def __init__(self):
        super().__init__(){buffers}

    def forward(self{parameters}):
{body}
"""
_INPUTS = """

def get_inputs():
    return [{}]


def get_init_inputs():
    return []
"""
_RECORDED = """
from warpsmith.suite.flashinfer_loading import recorded_tensor
"""
_SOLUTION = """# Built with torch.utils.cpp_extension or TVM FFI, if it is not Python.
from warpsmith.suite.flashinfer_loading import entry_point

run = entry_point({!r})
"""


@dataclass(frozen=True)
class _Call:
    """One workload as the text of a call. Nothing of the workload is in it but numbers and quoted strings."""

    parameters: list[str]
    arguments: list[str]
    draws: list[str]
    buffers: list[tuple[str, str, str]]  # a name, how the problem reads it, and an empty one
    outputs: list[str]

    def model(self, name: str, body: list[str]) -> str:
        # A candidate can't read the recorded files. The judge fills its buffers.
        reads = name == "Model"
        return (_RECORDED if self.buffers and reads else "") + _MODEL.format(
            name=name,
            buffers="".join(
                f'\n        self.register_buffer("{buffer}", {recorded if reads else empty}, persistent=False)'
                for buffer, recorded, empty in self.buffers
            ),
            parameters="".join(f", {parameter}" for parameter in self.parameters),
            body="\n".join(f"        {line}" for line in body),
        )

    def returning(self, name: str) -> str:
        return self.model(name, [f"return run({', '.join(self.arguments)})"])


def _dtype(spec: Any, where: str) -> str:
    name = member(spec, "dtype", str, where)
    if name not in (*_FLOATS, *_INTEGER_LIMITS, *_SMALL_FLOATS, "bool"):
        raise InputError(f"{where}: {name!r} is not one of FlashInfer-Bench's dtypes")
    return str(name)


def _draw(shape: list[int], dtype: str) -> str:
    if dtype in _FLOATS:
        return f"torch.randn({shape}, dtype=torch.{dtype})"
    if dtype in _SMALL_FLOATS:
        return f"torch.randn({shape}).clamp(-2, 2).to(torch.{_SMALL_FLOATS[dtype]})"
    low, high = (0, 2) if dtype == "bool" else (-_INTEGER_LIMITS[dtype], _INTEGER_LIMITS[dtype])
    return f"torch.randint({low}, {high}, {shape}, dtype=torch.{dtype})"


def _sizes(definition: dict[str, Any], workload: dict[str, Any], where: str) -> dict[str, int]:
    given, sizes = member(workload, "axes", dict, where, {}), {}
    for name, axis in member(definition, "axes", dict, where, {}).items():
        defined = f"{where}: its definition's axis {name}"
        is_constant = member(axis, "type", str, defined) == "const"
        sizes[name] = member(axis, "value", int, defined) if is_constant else member(given, name, int, f"{where}: axes")
        if sizes[name] < 0:
            raise InputError(f"{where}: the axis {name} is below zero")
    return sizes


def _call(definition: dict[str, Any], workload: dict[str, Any], root: Path, where: str) -> _Call:
    sizes, call = _sizes(definition, workload, where), _Call([], [], [], [], [])

    def shape_of(spec: Any, name: str) -> list[int]:
        axes = member(spec, "shape", list, f"{where}: {name}", [])
        if unknown := [axis for axis in axes if not isinstance(axis, str) or axis not in sizes]:
            raise InputError(f"{where}: {name} has the axis {unknown[0]!r}, which the definition lacks")
        return [sizes[axis] for axis in axes]

    for n, (name, spec) in enumerate(member(definition, "inputs", dict, where).items()):
        shape, dtype = shape_of(spec, name), _dtype(spec, f"{where}: {name}")
        given = member(member(workload, "inputs", dict, where, {}), name, dict, where, {})
        kind = member(given, "type", str, where, "random")
        if kind == "scalar":
            if not isinstance(value := given.get("value"), int | float):
                raise InputError(f"{where}: the scalar {name} needs a number as its value")
            call.arguments.append(f"float({str(value)!r})" if isinstance(value, float) else repr(value))
        elif kind == "safetensors":
            path = str((root / member(given, "path", str, where)).resolve())
            tensor = f"recorded_tensor({path!r}, {member(given, 'tensor_key', str, where)!r}, {shape})"
            empty = f"torch.zeros({shape}, dtype=torch.{_SMALL_FLOATS.get(dtype, dtype)})"
            call.buffers.append((f"recorded{n}", tensor, empty))
            call.arguments.append(f"self.recorded{n}")
        elif kind != "random":
            raise InputError(f"{where}: {name} is of the type {kind!r}, not random, scalar or safetensors")
        elif spec.get("shape") is None:
            call.arguments.append("0.5" if "float" in dtype else "True" if dtype == "bool" else "1")
        else:
            call.parameters.append(f"in{len(call.parameters)}")
            call.arguments.append(call.parameters[-1])
            call.draws.append(_draw(shape, dtype))
    for name, spec in member(definition, "outputs", dict, where).items():
        dtype = _dtype(spec, f"{where}: {name}")
        call.outputs.append(f"torch.empty({shape_of(spec, name)}, dtype=torch.{_SMALL_FLOATS.get(dtype, dtype)}")
    return call


def _candidate(call: _Call, path: Path) -> File:
    if path.suffix.lower() != ".json":
        return File(str(path))
    solution = read_json(path)
    spec = member(solution, "spec", dict, path)
    sources = {}
    for source in member(solution, "sources", list, path):
        name = PurePosixPath(member(source, "path", str, path))
        if name.is_absolute() or ".." in name.parts or not name.name:
            raise InputError(f"{path}: the source {str(name)!r} is not a path inside the solution")
        sources[str(name)] = member(source, "content", str, path)
    file, _, function = member(spec, "entry_point", str, path).partition("::")
    if file not in sources or not function:
        raise InputError(f"{path}: the entry point must be FILE::FUNCTION, with FILE among the sources")
    is_native = member(spec, "language", str, path).lower() in ("cuda", "cpp")
    binding = member(spec, "binding", str, path, "tvm-ffi") if is_native else "python"
    text = _SOLUTION.format({"sources": sources, "file": file, "function": function, "binding": binding})
    text = text if is_native else text.partition("\n")[2]
    if not member(spec, "destination_passing_style", bool, path, True):
        return File(f"{path}.py", (text + call.returning("ModelNew")).encode())
    device = f"{call.parameters[0]}.device" if call.parameters else "next(self.buffers()).device"
    outputs = ", ".join(f"{output}, device={device})" for output in call.outputs)
    body = [f"outputs = [{outputs}]", f"run({', '.join([*call.arguments, '*outputs'])})", "return outputs"]
    return File(f"{path}.py", (text + call.model("ModelNew", body)).encode())


def _definitions(root: Path, listing: Listing) -> dict[str, dict[str, Any]]:
    definitions: dict[str, dict[str, Any]] = {}
    for path in files_under(root / "definitions", "*.json"):
        try:
            definition = read_json(path)
            member(definition, "reference", str, path)
            if (name := member(definition, "name", str, path)) in definitions:
                raise InputError(f"{path}: another definition is named {name!r} too")
            definitions[name] = definition
        except InputError as error:
            listing.add_broken(path.relative_to(root).as_posix(), path.stem, error)
    return definitions


def _entry(line: Any, definitions: dict[str, dict[str, Any]], root: Path, where: str) -> Entry:
    name, workload = member(line, "definition", str, where), member(line, "workload", dict, where)
    if name not in definitions:
        raise InputError(f"{where}: there is no definition {name!r}")
    call = _call(definitions[name], workload, root, where)
    text = definitions[name]["reference"] + "\n" + call.returning("Model") + _INPUTS.format(", ".join(call.draws))
    return Entry(
        f"{name}/{member(workload, 'uuid', str, where)}",
        name,
        File("reference.py", text.encode(errors="replace")),
        fixed_shapes=True,
        aliases=(name,),
        adapt=functools.partial(_candidate, call),
        workload=workload,
    )


def list_flashinfer(root: Path) -> Listing:
    listing = Listing()
    definitions = _definitions(root, listing)
    for path in files_under(root / "workloads", "*.jsonl"):
        relative = path.relative_to(root).as_posix()
        try:
            lines = decoded(path).split("\n")
        except InputError as error:
            listing.add_broken(relative, path.stem, error)
            continue
        for number, text in enumerate(lines, 1):
            try:
                if text.strip():
                    listing.entries.append(
                        _entry(parse_json(text, path, number), definitions, root, f"{path}:{number}")
                    )
            except InputError as error:
                listing.add_broken(f"{relative}:{number}", path.stem, error)
    if idle := sorted(definitions.keys() - {entry.group for entry in listing.entries}):
        listing.warnings.append(f"{len(idle)} of the definitions have no workload, such as {json.dumps(idle[0])}")
    return listing
