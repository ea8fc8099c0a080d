"""Nonlinear least squares: residuals in PyTorch, and a solver that runs on the device."""

from warpsmith.solving.lie import SE2, SE3, SO2, SO3, Sim3
from warpsmith.solving.problem import Cauchy, Factors, Huber, Variables
from warpsmith.solving.solver import Solution, Solver

__all__ = ["SE2", "SE3", "SO2", "SO3", "Cauchy", "Factors", "Huber", "Sim3", "Solution", "Solver", "Variables"]
