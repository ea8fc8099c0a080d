"""Optimizers' steps, with gradient clipping."""

import copy
import functools

import pytest
import torch
from torch.nn.utils import clip_grad_norm_, clip_grad_value_
from torch.utils import _pytree as pytree

from support import assert_same, compiled, on_evaluator
from warpsmith.frontend.substitutes import Substituting

SHAPES = [(3, 4), (21,)]
ADAM = {"lr": 0.1, "beta1": 0.8, "beta2": 0.999, "weight_decay": 0.3, "eps": 1e-3, "amsgrad": False, "maximize": False}
SGD = {"lr": 0.1, "weight_decay": 0.3, "momentum": 0.9, "dampening": 0.0, "maximize": False}
SGD |= {"nesterov": False, "is_first_step": False}


def tensors(draw=torch.randn):
    return [draw(shape) for shape in SHAPES]


def adam_state(amsgrad=False):
    steps = [torch.tensor(1.0), torch.tensor(7.0)]
    return [tensors(), tensors(), tensors(), tensors(torch.rand), tensors(torch.rand) if amsgrad else [], steps]


@pytest.mark.parametrize(
    ("make", "clip"),
    [
        (functools.partial(torch.optim.SGD, momentum=0.9, nesterov=True), clip_grad_value_),
        (functools.partial(torch.optim.Adam, amsgrad=True), functools.partial(clip_grad_norm_, norm_type=torch.inf)),
        (torch.optim.AdamW, clip_grad_norm_),
    ],
    ids=["SGD", "Adam", "AdamW"],
)
def test_a_foreach_step_with_clipping(device, make, clip):
    def stepping(parameters):
        optimizer = make(parameters, lr=0.1, weight_decay=0.1, foreach=True)

        def step():
            clip(parameters, 0.5, foreach=True)
            optimizer.step()

        return step

    ours = [x.requires_grad_() for x in tensors()]
    theirs = copy.deepcopy(ours)
    steps = compiled(stepping(ours), fullgraph=False), stepping(theirs)
    for _ in range(2):
        gradients = tensors()
        for parameters, step in zip((ours, theirs), steps, strict=True):
            for parameter, gradient in zip(parameters, gradients, strict=True):
                parameter.grad = gradient.clone()
            step()
    assert_same([(x, x.grad) for x in ours], [(x, x.grad) for x in theirs])


@pytest.mark.parametrize(
    ("name", "changes"),
    [
        ("adam", {}),
        ("adam", {"amsgrad": True, "maximize": True}),
        ("adamw", {"lr": torch.tensor(0.05), "grad_scale": torch.tensor(4.0), "found_inf": torch.tensor(0.0)}),
        ("adamw", {"grad_scale": torch.tensor([4.0]), "found_inf": torch.tensor([1.0])}),
        ("sgd", {"nesterov": True, "maximize": True}),
        ("sgd", {"dampening": 0.2, "grad_scale": torch.tensor(4.0)}),
        ("sgd", {"dampening": 0.2, "is_first_step": True}),
        ("sgd", {"momentum": 0.0}),
    ],
)
def test_each_setting_of_a_fused_step(name, changes):
    settings = (SGD if name == "sgd" else ADAM) | changes
    if name == "sgd":
        state = [tensors(), tensors(), tensors() if settings["momentum"] else []]
    else:
        state = adam_state(settings["amsgrad"])
    leaves, structure = pytree.tree_flatten((state, {k: x for k, x in settings.items() if torch.is_tensor(x)}))

    def step(*given):
        state, numbers = pytree.tree_unflatten([x.clone() for x in given], structure)
        getattr(torch, f"_fused_{name}_")(*state, **settings | numbers)
        return pytree.tree_leaves(state)

    def substituted(*given):
        with Substituting():
            return step(*given)

    assert_same(on_evaluator(substituted, *leaves), step(*leaves))


def test_a_fused_step_with_clipping_writes_its_arguments(device):
    def step(parameters, gradients, *state):
        norm = torch.nn.utils.get_total_norm(gradients, foreach=True)
        torch._foreach_mul_(gradients, (1 / norm).clamp(max=1))
        torch._foreach_add_(state[-1], 1)
        torch._fused_adamw_(parameters, gradients, *state, **ADAM)

    ours, fast = adam_state(), compiled(step)
    theirs = copy.deepcopy(ours)
    for _ in range(2):
        fast(*ours)
        step(*theirs)
    assert_same(ours, theirs)


def test_lists_of_maxima_and_of_functions():
    def function(*xs):
        return [*torch._foreach_max(xs), *torch._foreach_sigmoid(xs), *torch._foreach_round(xs)]

    xs = tensors()
    assert_same(on_evaluator(function, *xs), function(*xs))
