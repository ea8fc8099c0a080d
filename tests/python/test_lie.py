"""The groups that residuals are written with, against matrices."""

import math

import pytest
import torch

from warpsmith.solving import SE2, SE3, SO2, SO3, Sim3

GROUPS = pytest.mark.parametrize("group", [SO2, SO3, SE2, SE3, Sim3], ids=repr)
ANGLES = pytest.mark.parametrize("angle", [0, 1e-9, 0.03, 0.0633, 0.1, 1, math.pi - 1e-4])


def tangent_of(group, angle):
    tangent = torch.randn(group.tangent_size, dtype=torch.float64)
    rotation = tangent[{SO2: slice(1), SO3: slice(3), SE2: slice(2, 3)}.get(group, slice(3, 6))]
    rotation *= angle / rotation.norm()
    if group is Sim3:
        tangent[6] *= min(angle, 1)
    return tangent


def generator(group, tangent):
    """The element of the Lie algebra, as a matrix that acts on homogeneous points."""
    size = 2 if group in (SO2, SE2) else 3
    parts = [0.0] * size * (group in (SO2, SO3)) + tangent.tolist() + [0.0]
    if size == 2:
        x, y, turn = parts[:3]
        return tangent.new_tensor([[0, -turn, x], [turn, 0, y], [0, 0, 0]])
    x, y, z, a, b, c, growth = parts[:7]
    return tangent.new_tensor([[growth, -c, b, x], [c, growth, -a, y], [-b, a, growth, z], [0, 0, 0, 0]])


@GROUPS
@ANGLES
def test_a_group_acts_as_its_matrices_do(group, angle):
    a, b = tangent_of(group, angle), tangent_of(group, 2)
    first, second = generator(group, a).matrix_exp(), generator(group, b).matrix_exp()
    point = torch.cat([torch.randn(len(first) - 1), torch.ones(1)]).double()
    for element, matrix in (
        (group.exp(a), first),
        (group.compose(group.exp(a), group.exp(b)), first @ second),
        (group.inverse(group.exp(a)), first.inverse()),
        (group.between(group.exp(a), group.exp(b)), first.inverse() @ second),
    ):
        torch.testing.assert_close(group.act(element, point[:-1]), (matrix @ point)[:-1], rtol=1e-10, atol=1e-10)


@GROUPS
@ANGLES
def test_log_undoes_exp_in_value_and_derivative(group, angle):
    tangent = tangent_of(group, angle)
    torch.testing.assert_close(group.log(group.exp(tangent)), tangent, rtol=1e-11, atol=1e-11)
    for jacobian in (torch.func.jacfwd, torch.func.jacrev):
        found = jacobian(lambda x: group.log(group.exp(x)))(tangent)
        torch.testing.assert_close(found, torch.eye(len(tangent), dtype=torch.float64), rtol=1e-9, atol=1e-9)


def test_both_quaternions_of_a_rotation_have_one_log():
    pose = SE3.exp(tangent_of(SE3, 3))
    torch.testing.assert_close(SE3.log(torch.cat([pose[:3], -pose[3:]])), SE3.log(pose))
