"""The parts of an export that come from PyTorch: how the model is called, its weights and its backward pass."""

import ast
import contextlib
import inspect
import io
import itertools
import json
import os
import re
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import torch
from torch import fx, nn
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils import _pytree as pytree

from warpsmith import _engine
from warpsmith._engine import Error, Family, InputError, Tuned, TuneOptions, Unsupported
from warpsmith.devices import is_vulkan
from warpsmith.frontend import recurrent
from warpsmith.frontend.control_flow import has_control_flow
from warpsmith.frontend.substitutes import Substituting
from warpsmith.frontend.symbols import Sizes
from warpsmith.frontend.tracing import aten, new_fake_mode, trace
from warpsmith.problems.autograd_state import gradient_sources, watched_by
from warpsmith.problems.inference_mode import BRANCHES_ON_INFERENCE, branches_on_inference_mode
from warpsmith.problems.problem import Problem
from warpsmith.problems.state import Model
from warpsmith.tensors import TORCH_DTYPES, empty
from warpsmith.tuning import deploying
from warpsmith.tuning.gradients import Kernels, training_kernels
from warpsmith.tuning.running import gradients_of
from warpsmith.user_code import first_line, quiet

# Beyond this, the float tensors of the state dict are left to load_state_dict.
_MOST_WEIGHT_BYTES = 256 << 20

_GRADIENTS_HEAD = '''"""The backward pass in PyTorch's own operators, which warpsmith traced from the original model.

It serves the calls that no kernels for training do, with a function for each of plan.json's members. That takes the
device, the operator's inputs and a gradient for each output, and gives the gradients of the differentiable inputs.
"""

from math import inf, nan

import torch
'''


def require_whole(problem: Problem) -> None:
    problem.require_whole("an export holds only warpsmith's kernels")
    if problem.draws:
        raise Unsupported(f"{problem.name} draws random numbers, and an export has no generator")
    if problem.lengths:
        raise Unsupported(f"{problem.name} is compiled for its example's lengths, which an export can't check")


def export(
    folder: str | os.PathLike[str],
    problem: Problem,
    model: Model | None,
    tuned: Tuned,
    family: Family | None,
    training: Callable[[], TuneOptions] | None,
) -> list[str]:
    """Gives notes on what the export lacks. `model` is None for a graph in text form. `training` gives the options for
    the kernels of its gradients, if it is to have any."""
    folder, device = os.fspath(folder), problem.engine
    _engine.check_export_folder(folder)
    if model is not None and branches_on_inference_mode(problem, model):
        raise Unsupported(f"{problem.name} {BRANCHES_ON_INFERENCE}, which an export can't check")
    if is_vulkan(device.name):
        return deploying.export(folder, problem, model, tuned, training)
    if model is None:
        _engine.export(folder, tuned, device, "", {}, family)
        return []
    description, files, notes = _describe(problem, model, family)
    passes = _add_passes(description, notes, problem, model, training)
    names = _argument_names(problem, model)
    names |= {f"{port}.grad": f"{name}.grad" for port, name in names.items()}
    _engine.export(folder, tuned, device, json.dumps(description), files, family, names, passes)
    return notes


def _add_passes(
    description: dict[str, Any],
    notes: list[str],
    problem: Problem,
    model: Model,
    options: Callable[[], TuneOptions] | None,
) -> list[Kernels]:
    """Gives the kernels for training, if there can be any, and says whose work the backward pass is."""
    trained = [name for name in description["differentiable"] if description["state"].get(name) != "frozen"]
    kernels, lack = None, "no output has a gradient" if options else "no kernels for it were asked for"
    try:
        with quiet():
            kernels = training_kernels(problem, model, trained, options) if options and trained else None
    except Exception as error:
        lack = str(error) if isinstance(error, Error) else f"tracing it failed with {first_line(error)}"
        notes += [] if description["no_gradients"] else [f"the export's backward pass is PyTorch's: {lack}"]
    if kernels is None:
        reason = description["no_gradients"]
        description["backward"] = f"none: {reason}" if reason else f"PyTorch's operators: {lack}"
        notes += [f"the export has no backward pass: {reason}"] if reason else []
        return []
    judged = f"each judged alone, and not together: {kernels.not_judged}" if kernels.not_judged else "judged together"
    sizes = f", for {kernels.passes[1][0].verdict.domain}" if problem.varying else ""
    description |= {"passes": kernels.description, "backward": f"kernels{sizes}; the two passes were {judged}"}
    notes += [f"the export's two passes for training were {judged}"] if kernels.not_judged else []
    return kernels.passes


def _signature(model: Model) -> inspect.Signature:
    try:
        return inspect.signature(model.forward if isinstance(model, nn.Module) else model)
    except (TypeError, ValueError):  # a built-in has none
        return inspect.Signature()


def _settings(model: Model) -> dict[str, str]:
    """What may tell two modules of one class apart besides their tensors: plain attributes, and submodules' classes."""
    settings = {}
    for path, module in model.named_modules() if isinstance(model, nn.Module) else ():
        named = {name: value for name, value in vars(module).items() if name != "training" and name[:1] != "_"}
        named |= {"__class__.__name__": type(module).__name__} if path else {}
        named |= {name: None for name, parameter in module._parameters.items() if parameter is None}
        for name, value in named.items():
            if all(leaf is None or type(leaf) in (bool, int, float, str) for leaf in pytree.tree_leaves(value)):
                settings[f"{path}.{name}".lstrip(".")] = repr(value)
    return settings


def _argument_names(problem: Problem, model: Model) -> dict[str, str]:
    """What the model's code calls in0, in1, ..., such as "x", or "batch.mask" for an item of a dict."""
    try:
        leaves, _ = pytree.tree_flatten_with_path(dict(_signature(model).bind(*problem.example_inputs).arguments))
    except (TypeError, ValueError):  # a built-in has no parameters, and a user's container may have no keys
        return {}
    paths = (".".join(re.findall(r"\w+", pytree.keystr(path))) for path, _ in leaves)
    return {f"in{n}": path for n, path in enumerate(paths)}


def _describe(
    problem: Problem, model: Model, family: Family | None
) -> tuple[dict[str, Any], dict[str, bytes], list[str]]:
    state = problem.parameters(model)
    saved = model.state_dict(keep_vars=True) if isinstance(model, nn.Module) else {}
    kinds = {name: _kind_of(saved.get(name)) for name in state}
    files, notes = {}, []

    loadable = [name for name, tensor in state.items() if name in saved and tensor.is_floating_point()]
    if sum(state[name].nbytes for name in loadable) > _MOST_WEIGHT_BYTES:
        state = {name: tensor for name, tensor in state.items() if name not in loadable}
        notes.append(f"the export leaves out weights of more than {_MOST_WEIGHT_BYTES >> 20} MiB; use load_state_dict")
    if kinds:
        files["weights.pt"] = weights_file(state)

    differentiable = [
        spec.name
        for spec in problem.graph.inputs
        if TORCH_DTYPES[spec.dtype].is_floating_point and kinds.get(spec.name) not in ("buffer", "constant")
    ]
    no_gradients, sources = "", None
    try:
        with quiet():
            code, sources = _gradients(problem, model, differentiable, family)
        files["gradients.py"] = code.encode()
    except Exception as error:
        no_gradients = f"tracing it failed with {first_line(error)}"

    description = {
        "arguments": _pattern(problem.example_inputs, _numbered("in"), literal=False),
        "result": _pattern(problem.result_of(itertools.repeat(torch.empty(0))), _numbered("out"), literal=True),
        "state": kinds,
        "unused_state": [name for name in saved if name not in kinds],
        "constants": list(problem.constants),
        "parameters": [[name, each.kind.name] for name, each in _signature(model).parameters.items()],
        "settings": _settings(model),
        "mutated": problem.mutated,
        "training": _required_mode(problem, model),
        "differentiable": differentiable,
        "no_gradients": no_gradients,
        "gradient_sources": sources,
        "watched": [watched_by(problem, model, grad_mode)._asdict() for grad_mode in (False, True)],
    }
    return description, files, notes


def weights_file(state: Mapping[str, torch.Tensor]) -> bytes:
    torch.save({name: tensor.to("cpu", copy=True) for name, tensor in state.items()}, file := io.BytesIO())
    return file.getvalue()


def _kind_of(saved: torch.Tensor | None) -> str:
    if isinstance(saved, nn.Parameter):
        return "parameter" if saved.requires_grad else "frozen"
    return "constant" if saved is None else "buffer"


def _numbered(prefix: str) -> Iterator[str]:
    return (f"{prefix}{n}" for n in itertools.count())


def _pattern(tree: Any, names: Iterator[str], literal: bool) -> dict[str, Any]:
    """`tree` as model_new.py reads it. Arguments number all their leaves, and a result, whose other leaves have to be
    made again from `literal` text, only its tensors."""
    if isinstance(tree, torch.Tensor):
        return {"tensor": next(names)}
    if not pytree.tree_is_leaf(tree):
        if isinstance(tree, Mapping) and all(isinstance(key, str | int) for key in tree):
            return {"dict": [[key, _pattern(item, names, literal)] for key, item in tree.items()]}
        if isinstance(tree, list | tuple):
            return {"list" if isinstance(tree, list) else "tuple": [_pattern(item, names, literal) for item in tree]}
        raise InputError(f"an export takes and returns tensors in tuples, lists and dicts, not {type(tree).__name__}")
    if literal:
        try:
            ast.literal_eval(repr(tree))
        except (ValueError, SyntaxError) as error:
            raise InputError(f"an export can't return {tree!r}, which is neither a tensor nor a literal") from error
    else:
        next(names)
    return {"value": repr(tree)}


def _required_mode(problem: Problem, model: Model) -> bool | None:
    """Whether the model was in training mode, or None if its graph is the same in both modes."""
    if not isinstance(model, nn.Module):
        return None
    modes, training = {module: module.training for module in model.modules()}, model.training
    try:
        for module in modes:
            module.training = not training
        return None if problem.describes(model) else training
    finally:
        for module, mode in modes.items():
            module.training = mode


def _gradients(
    problem: Problem, model: Model, differentiable: list[str], family: Family | None
) -> tuple[str, list[list[list[int]]]]:
    """A function for each member of the family, since members may stand for different branches of the code, and the
    member's `gradient_sources`."""
    varying, traces, chosen = problem.varying, list[tuple[list[bool], Sizes, list[list[int]], str]](), []
    shapes = [{spec.name: spec.shape for spec in member.inputs} for member in family.members] if family else []
    for at in map(varying.sizes_of, shapes) if varying and shapes else [dict[str, int]()]:
        ones, others = [n < 2 for n in at.values()], [n for n in at.values() if n >= 2]
        serving = (n for n, (its_ones, sizes, *_) in enumerate(traces) if its_ones == ones and sizes.hold_at(others))
        chosen.append(next(serving, len(traces)))
        if chosen[-1] == len(traces):
            traces.append((ones, *_gradients_at(problem, model, differentiable, at)))
    functions = (code.replace("def forward(self, ", f"def branch_{n}(", 1) for n, (*_, code) in enumerate(traces))
    by_member = ", ".join(f"branch_{n}" for n in chosen)
    text = "\n\n\n".join([*functions, f"BY_MEMBER = [{by_member}]\n"])
    text = recurrent.without_operators(text) if _keeps_layers_whole(problem) else text
    return f"{_GRADIENTS_HEAD}\n\n{text}", [traces[n][2] for n in chosen]


def _keeps_layers_whole(problem: Problem) -> bool:
    """The steps of a recurrent layer, written out, would take time and text in proportion to their number."""
    return problem.module is not None and recurrent.has_recurrent_layers(problem.module)


def _gradients_at(
    problem: Problem, model: Model, differentiable: list[str], at: dict[str, int]
) -> tuple[Sizes, list[list[int]], str]:
    """Source code that computes the forward pass again and then the gradients. It is traced through autograd, so
    detach, no_grad and a custom backward mean what they do in the original."""
    original, names = problem.as_function(model), [spec.name for spec in problem.graph.inputs]

    def function(*tensors: torch.Tensor) -> Any:
        with Substituting() if _keeps_layers_whole(problem) else contextlib.nullcontext():
            return original(*tensors)

    def gradients(*tensors: torch.Tensor) -> list[torch.Tensor | None]:
        needed = [name in differentiable for name in names]
        found = gradients_of(function, tensors[: len(names)], needed, tensors[len(names) :])
        return [found[names.index(name)] for name in differentiable]

    mode = new_fake_mode()
    sizes = Sizes(mode.shape_env)
    fakes = problem.fake_inputs(mode, sizes, at)
    with mode, torch.inference_mode(False), torch.no_grad():
        outputs = (empty(spec, problem.device) for spec in problem.graph.outputs)
        fakes += map(torch.empty_like, function(*fakes)) if problem.varying else outputs
    # The CPU's fused attention has no form for a GPU.
    with sdpa_kernel(SDPBackend.MATH) if problem.device.type == "cpu" else contextlib.nullcontext():
        module = trace(gradients, fakes, mode).module
        with mode:
            sources = gradient_sources(function, fakes[: len(names)])
    _make_portable(module, problem)
    return sizes, sources, module.graph.python_code("self").src.strip()


def _make_portable(module: fx.GraphModule, problem: Problem) -> None:
    """Lets the traced code run on any device and any strides, with nothing but its arguments."""
    if has_control_flow(module):
        raise ValueError("it has a scan, a while loop or a cond")
    graph = module.graph
    arguments = dict(
        zip((spec.name for spec in problem.graph.inputs), graph.find_nodes(op="placeholder"), strict=False)
    )
    with graph.inserting_before(next(iter(graph.nodes))):
        device = graph.placeholder("on_device")
    for node in list(graph.nodes):
        if node.op == "get_attr":
            if (name := problem.name_of_constant(getattr(module, str(node.target)))) is None:
                raise ValueError("it uses a constant tensor that the forward pass does not")
            node.replace_all_uses_with(arguments[name])
            graph.erase_node(node)
        elif node.target in (aten.view.default, aten._unsafe_view.default):
            node.target = aten.reshape.default
        elif "device" in node.kwargs:
            node.update_kwarg("device", device)
