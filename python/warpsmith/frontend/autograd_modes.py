"""Autograd's state, for the operators that warpsmith differentiates itself."""

import contextlib
from collections.abc import Iterator

import torch
from torch.autograd import forward_ad

_KEYS = torch._C.DispatchKey


@contextlib.contextmanager
def with_autograd() -> Iterator[None]:
    """Lets an operator's kernel use autograd, which the dispatcher has switched off by then."""
    with contextlib.ExitStack() as stack:
        stack.enter_context(torch.inference_mode(False))
        for key in (_KEYS.AutogradFunctionality, _KEYS.AutogradOther, _KEYS.ADInplaceOrView):
            stack.enter_context(torch._C._SetExcludeDispatchKeyGuard(key, False))
        stack.enter_context(torch._C._DisableAutocast())
        stack.enter_context(torch.enable_grad())
        yield


def is_transformed() -> bool:
    """By forward mode or torch.func, for which those operators have no rules."""
    return forward_ad._current_level >= 0 or torch._C._are_functorch_transforms_active()
