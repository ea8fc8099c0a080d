"""Switches dropout off, so that a problem file has one right answer."""

import contextlib
from collections.abc import Callable
from typing import Any

from torch.overrides import TorchFunctionMode

from warpsmith.frontend import recurrent

# Where each function takes its probability, by the name that torch, torch.nn.functional and torch.ops.aten share.
_PROBABILITIES = {
    **dict.fromkeys(("dropout", "dropout1d", "dropout2d", "dropout3d", "feature_dropout"), (1, "p")),
    **dict.fromkeys(("alpha_dropout", "feature_alpha_dropout"), (1, "p")),
    "scaled_dot_product_attention": (4, "dropout_p"),
    "multi_head_attention_forward": (10, "dropout_p"),
}


class WithoutDropout(TorchFunctionMode):
    def __init__(self) -> None:
        super().__init__()
        self.met_dropout = False

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        kwargs = dict(kwargs or {})
        name = getattr(func, "__name__", "").partition(".")[0].rstrip("_")
        if name in recurrent.KINDS and len(args) == 9:
            place = 5 if isinstance(args[3], bool) else 6  # packed sequences have their lengths too
            self.met_dropout |= bool(args[place - 1] > 1 and args[place] and args[place + 1])
            args = (*args[:place], 0.0, *args[place + 1 :])
        elif name in _PROBABILITIES:
            place, keyword = _PROBABILITIES[name]
            training = kwargs.get("training", kwargs.get("train", args[2] if place == 1 and len(args) > 2 else True))
            if place < len(args):
                probability, args = args[place], (*args[:place], 0.0, *args[place + 1 :])
            else:
                probability, kwargs[keyword] = kwargs.get(keyword, 0), 0.0
            self.met_dropout |= bool(training and probability)
        return func(*args, **kwargs)


def without_dropout(wanted: bool) -> contextlib.AbstractContextManager[Any]:
    return WithoutDropout() if wanted else contextlib.nullcontext()
