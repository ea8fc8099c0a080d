"""A problem's own tensors, from which the judge takes magnitudes, indices and buffers."""

import torch
from torch.utils import _pytree as pytree

from warpsmith.problems.problem import Problem
from warpsmith.problems.state import Model


def examples_of(problem: Problem, model: Model) -> list[torch.Tensor | None]:
    """The problem's own tensor for each of the graph's inputs."""
    assert problem.source is not None
    with torch.random.fork_rng([problem.device] if problem.device.type == "cuda" else [], enabled=bool(problem.draws)):
        state = problem.parameters(model) | problem.new_key()
    given = {f"in{n}": leaf for n, leaf in enumerate(pytree.tree_leaves(tuple(problem.source.make_inputs())))} | state
    examples = []
    for spec in problem.graph.inputs:
        example = given[spec.name].to(problem.device)
        # get_inputs() may choose its shapes at random.
        examples.append(
            example if [list(example.shape), list(example.stride())] == [spec.shape, spec.strides] else None
        )
    return examples


def roles_of(problem: Problem, model: Model) -> tuple[list[bool], list[bool]]:
    """Which inputs the judge keeps as they are, and which are weights. Parameters are drawn afresh, since ones and
    zeros would hide a wrong index. Buffers and constants may have to be just what they are, as a mask has."""
    state = {*problem.parameter_names, *problem.constants}
    drawn = dict(model.named_parameters()) if isinstance(model, torch.nn.Module) else {}
    names = [spec.name for spec in problem.graph.inputs]
    return [name in state and name not in drawn for name in names], [name in state for name in names]
