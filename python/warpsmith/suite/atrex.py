"""Atrex-Bench: each shape of each operator becomes a problem in KernelBench's form."""

import ast
import functools
from pathlib import Path
from typing import Any

from warpsmith._engine import InputError
from warpsmith.suite.listing import Entry, Listing, decoded, member, read_json, weight_of
from warpsmith.workers.jobs import File

# Integer inputs are offsets, lengths and tables, which the judge must not draw afresh: it leaves buffers as they are.
_WRAPPER = """

import torch

{inputs}


def _example():
    return _make_inputs(**{input_arguments})


def _is_table(value):
    return torch.is_tensor(value) and not value.is_floating_point()


class {name}({base}):
    def __init__(self):
        super().__init__(**{init_arguments})
        tables = {{name: value for name, value in _example().items() if _is_table(value)}}
        self.table_names = list(tables)
        for name, value in tables.items():
            self.register_buffer("table_" + name, value)
        self.eval()

    def forward(self, inputs):
        result = super().forward(**inputs, **{{name: getattr(self, "table_" + name) for name in self.table_names}})
        return [result[name] for name in sorted(result)] if isinstance(result, dict) else result
"""
_INPUTS = """

def get_inputs():
    return [{name: value for name, value in _example().items() if not _is_table(value)}]


def get_init_inputs():
    return []
"""


def atrex_operators(root: Path) -> list[Path]:
    def is_operator(folder: Path) -> bool:
        return (folder / "shapes.json").exists() or all((folder / n).exists() for n in ("reference.py", "input.py"))

    if is_operator(root):
        return [root]
    data = root / "data" if (root / "data").is_dir() else root
    return sorted(filter(is_operator, data.iterdir()))


class _Portable(ast.NodeTransformer):
    """Frees the name Model for the wrapper, and makes tensors on whichever device the problem is run on."""

    def visit_ClassDef(self, node: ast.ClassDef) -> ast.AST:
        node.name = "Reference" if node.name == "Model" else node.name
        return self.generic_visit(node)

    def visit_Name(self, node: ast.Name) -> ast.AST:
        return ast.Name("Reference", node.ctx) if node.id == "Model" else node

    def visit_Constant(self, node: ast.Constant) -> ast.AST:
        return ast.parse("torch.get_default_device()", mode="eval").body if node.value == "cuda" else node

    def visit_ImportFrom(self, node: ast.ImportFrom) -> ast.AST | None:
        return None if node.module == "__future__" else node


def portable_source(path: Path) -> str:
    try:
        return ast.unparse(_Portable().visit(ast.parse(decoded(path))))
    except (SyntaxError, ValueError) as error:
        raise InputError(f"{path}: this is not Python: {error}") from error


def _literal(value: Any) -> str:
    """Unlike repr, it spells an infinity or a NaN as Python can read it."""
    if isinstance(value, dict):
        return "{" + ", ".join(f"{name!r}: {_literal(item)}" for name, item in value.items()) + "}"
    return f"[{', '.join(map(_literal, value))}]" if isinstance(value, list) else ast.unparse(ast.Constant(value))


def _candidate(wrapper: str, path: Path) -> File:
    if path.suffix.lower() != ".py":
        return File(str(path))
    return File(str(path), (decoded(path) + wrapper).encode())


def importance_of(operator: Path) -> float:
    if (table := operator.resolve().parent / "operator_importance.json").exists():
        listed = member(member(read_json(table), "operators", dict, table), operator.resolve().name, dict, table, {})
        return weight_of(listed.get("importance_score", 0), table)
    metadata = read_json(operator / "metadata.json") if (operator / "metadata.json").exists() else {}
    return weight_of(metadata.get("importance_score", 1) if isinstance(metadata, dict) else 1, operator)


def list_atrex(operators: list[Path]) -> Listing:
    listing = Listing()
    for folder in operators:
        operator, where, weight = folder.resolve().name, folder / "shapes.json", importance_of(folder)
        try:
            reference, inputs = portable_source(folder / "reference.py"), portable_source(folder / "input.py")
            shapes = read_json(where)
            if not isinstance(shapes, dict) or not shapes:
                raise InputError(f"{where}: expected an object with a shape for each id")
        except InputError as error:
            listing.add_broken(operator, operator, error, weight)
            continue
        for key, shape in shapes.items():
            name = f"{operator}/{key}"
            try:
                wrap = functools.partial(
                    _WRAPPER.format,
                    inputs=inputs,
                    init_arguments=_literal(member(shape, "init_kwargs", dict, f"{where}: {key}", {})),
                    input_arguments=_literal(member(shape, "input_kwargs", dict, f"{where}: {key}", {})),
                )
            except InputError as error:
                listing.add_broken(name, operator, error, weight / len(shapes))
                continue
            file = File(f"{operator}.py", (reference + wrap(name="Model", base="Reference") + _INPUTS).encode())
            adapt = functools.partial(_candidate, wrap(name="ModelNew", base="Model"))
            listing.entries.append(Entry(name, operator, file, "", weight / len(shapes), True, (operator,), adapt))
    return listing
