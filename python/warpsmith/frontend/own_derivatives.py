"""Finds whether the engine's derivative of a scan's step is autograd's. The engine differentiates the values that are
computed: it knows nothing of `detach`, `no_grad` or a custom backward function, and has its own rules at some kinks."""

import inspect
import operator
import re
from collections.abc import Iterator, Sequence
from typing import Any

import torch
from torch import fx
from torch._dispatch.python import suspend_functionalization
from torch._guards import TracingContext
from torch._higher_order_ops.scan import scan_op
from torch._ops import OpOverload
from torch.utils._python_dispatch import _disable_current_modes

from warpsmith.frontend.assumptions import graphs_in, name_of
from warpsmith.frontend.control_flow import ControlFlow
from warpsmith.frontend.steps import holds_floats, viewed
from warpsmith.frontend.tracing import aten, named_arguments, new_fake_mode, placeholders, results, trace
from warpsmith.tensors import hint, obstacle

_OPEN_MODULES = frozenset(
    {"_operator", "builtins", "math", "torch", "torch.functional", "torch.nn.functional", "torch._ops.aten"}
    | {"torch._C._nn", "torch._C._linalg", "torch._C._special"}
)

# Their gradients agree at kinks, at ties and where they saturate.
UNARY = (
    "abs neg exp exp2 expm1 log log2 log10 log1p sqrt rsqrt reciprocal sin cos tan atan sinh cosh tanh erf sigmoid"
    " relu leaky_relu gelu silu hardtanh hardsigmoid hardswish softplus mish elu celu log_sigmoid"
    " floor ceil round trunc sign"
)
_AGREEING = frozenset(
    getattr(aten, name)
    for names in (
        UNARY,
        "log_sigmoid_forward",
        "add sub rsub mul div pow addcmul addcdiv lerp where masked_fill glu",
        "mm bmm addmm baddbmm mv addmv dot convolution",
        "sum mean var var_mean amax amin cumsum logsumexp _softmax _log_softmax native_layer_norm _fused_rms_norm",
        "_to_copy _unsafe_view clone copy cat stack flip roll repeat tril triu constant_pad_nd diag_embed",
        "slice_scatter select_scatter index index_select gather index_add scatter_add",
    )
    for name in names.split()
)
_OF_SHAPES = (aten.zeros_like, aten.ones_like, aten.full_like, aten.new_zeros, aten.new_ones, aten.new_full)


def has_pytorchs_derivative(step: Any, state: Sequence[Any], sliced: Sequence[Any], captured: Sequence[Any]) -> bool:
    """`step` is known only if it is Dynamo's graph."""
    if not isinstance(step, fx.GraphModule):
        return False
    nodes = [node for each in graphs_in(step) for node in each.graph.nodes]
    if not all(map(_is_open, nodes)) or _hides_custom_backward(nodes):
        return False
    tensors = [x for x in (*state, *sliced, *captured) if isinstance(x, torch.Tensor)]
    if any(x.is_complex() or not all(map(hint, x.shape)) for x in tensors):
        return False
    mode = new_fake_mode()

    def fake(x: Any, first_axis: int = 0) -> Any:
        if not isinstance(x, torch.Tensor):
            return hint(x)
        with mode:
            return torch.empty([hint(size) for size in x.shape[first_axis:]], dtype=x.dtype, device=x.device)

    with suspend_functionalization(), _disable_current_modes(), torch.no_grad():
        fakes = [*map(fake, state), *(fake(x, 1) for x in sliced), *map(fake, captured)]
        try:
            module = trace(step, fakes, mode).module
        except (RuntimeError, ValueError, TypeError):  # a view that needs the operand's own strides, say
            return False
    return all(isinstance(y, fx.Node) and not obstacle(y.meta["val"]) for y in results(module)) and _agrees(module)


def _is_open(node: fx.Node) -> bool:
    """Whether autograd records just the operators that it calls. Dynamo's switches are all private functions."""
    if node.op in ("placeholder", "get_attr", "output") or node.target is scan_op:
        return True
    module = getattr(node.target, "__module__", None) or ""
    is_known = node.op == "call_method" or module in _OPEN_MODULES or module.startswith("warpsmith.frontend.")
    return is_known and not name_of(node).startswith(("_", "detach", "requires_grad", "register_hook"))


def _hides_custom_backward(nodes: Sequence[fx.Node]) -> bool:
    """Dynamo writes out the forward method of an autograd.Function whose operands need no gradient. It goes by the
    first state, which may need none where later ones do. A method that only returns its operand leaves no node."""
    stacks = "".join(node.meta.get("stack_trace") or "" for node in nodes)
    frames = set(re.findall(r'File "(.+)", line (\d+), in forward', stacks))
    traced = TracingContext.get_traced_code() or ()
    for function in _subclasses_of(torch.autograd.Function):
        forward, backward = (
            getattr(inspect.unwrap(x), "__code__", None) for x in (function.forward, function.backward)
        )
        lines = {(forward.co_filename, str(line)) for *_, line in forward.co_lines()} if forward else set()
        if frames & lines or (forward in traced and backward not in traced):
            return True
    return False


def _subclasses_of(base: Any) -> Iterator[Any]:
    for each in base.__subclasses__():
        yield each
        yield from _subclasses_of(each)


def _agrees(module: fx.GraphModule) -> bool:
    moving = set(filter(holds_floats, placeholders(module)))
    for node in module.graph.nodes:
        if node.op != "call_function" or not holds_floats(node) or moving.isdisjoint(node.all_input_nodes):
            continue
        if getattr(node.target, "overloadpacket", None) not in _OF_SHAPES:
            moving.add(node)
            if not _has_same_rule(node, moving):
                return False
    return True


def _has_same_rule(node: fx.Node, moving: set[fx.Node]) -> bool:
    op = node.target
    if isinstance(op, ControlFlow):
        return op.__name__ == "scan" and _agrees(op.functions[0])
    if not isinstance(op, OpOverload):
        return op is operator.getitem
    named, packet = named_arguments(node), op.overloadpacket
    if packet in (aten.maximum, aten.minimum):  # the engine gives a constant the whole of a tie
        return moving.issuperset(node.all_input_nodes)
    if packet is aten.embedding:
        return bool(named["padding_idx"] < 0 and not named["scale_grad_by_freq"])
    if packet is aten.linalg_vector_norm:
        return bool(named["ord"] == 2)
    if op is aten.clamp_min.default:  # a tie takes a norm of exactly the epsilon that `normalize` keeps it above
        return viewed(named["self"]).target is aten.linalg_vector_norm.default and 0 < named["min"] <= 1e-6
    is_view = op.is_view and packet not in (aten.detach, aten.as_strided) and op is not aten.view.dtype
    return is_view or packet in _AGREEING
