#!/usr/bin/env python3
"""Training under bf16 autocast, from seeded weights on seeded data that a model can learn. One JSON line each.

  loss MODEL              how far the loss under warpsmith strays from eager's, beside how far rounding alone moves it
  compile MODEL BACKEND   the seconds from empty caches to the end of the first call

With no GPU, the models are tiny and warpsmith's kernels run on the simulator. It needs timm and transformers.
"""

import argparse
import copy
import json
import time
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
import torch.nn.functional as F
from stopwatch import empty_caches, warm_up

ON_GPU = torch.cuda.is_available()
DEVICE = "cuda" if ON_GPU else "cpu"
CLASSES = 100
SUCCESSORS = 4  # of each token, so the loss can fall to log(4)
SMOOTHING = 20  # steps
LEARNING_RATE = 3e-4

Batch = tuple[torch.Tensor, ...]


@dataclass(frozen=True)
class Task:
    model: torch.nn.Module
    draw: Callable[[], Batch]
    loss: Callable[..., torch.Tensor]  # of the model and a batch


def classifying(name: str, side: int, **settings: Any) -> Task:
    """Each image is its class's coarse pattern under noise, and a tenth of the labels are drawn again."""
    import timm

    count, patterns = 64 if ON_GPU else 4, F.interpolate(torch.randn(CLASSES, 3, 4, 4, device=DEVICE), size=side)

    def draw() -> Batch:
        shown, others = torch.randint(CLASSES, (2, count), device=DEVICE)
        images = patterns[shown] + 4 * torch.randn(count, 3, side, side, device=DEVICE)
        labels = torch.where(torch.rand(count, device=DEVICE) < 0.1, others, shown)
        return images.contiguous(memory_format=torch.channels_last), labels

    model = timm.create_model(name, num_classes=CLASSES, **settings).to(DEVICE, memory_format=torch.channels_last)
    return Task(model, draw, lambda model, images, labels: F.cross_entropy(model(images), labels))


def predicting(family: str, **settings: Any) -> Task:
    """The text is a walk along a random graph of the tokens."""
    import transformers as hf

    words, width, layers, count, length = (4096, 512, 4, 8, 512) if ON_GPU else (64, 64, 1, 2, 16)
    sizes = {"hidden_size": width, "num_hidden_layers": layers, "num_attention_heads": width // 64}
    config = hf.AutoConfig.for_model(
        family, vocab_size=words, intermediate_size=3 * width, use_cache=False, **sizes, **settings
    )
    model, successors = hf.AutoModelForCausalLM.from_config(config), torch.randint(words, (words, SUCCESSORS)).tolist()
    model.loss_type = "ForCausalLM"  # or Transformers logs a warning, which breaks the graph

    def draw() -> Batch:
        walks = [[first] for first in torch.randint(words, (count,)).tolist()]
        for walk, turns in zip(walks, torch.randint(SUCCESSORS, (count, length - 1)).tolist(), strict=True):
            for turn in turns:
                walk.append(successors[walk[-1]][turn])
        return (torch.tensor(walks, device=DEVICE),)

    return Task(model.to(DEVICE), draw, lambda model, text: model(text, labels=text).loss)


TINY_RESNET = {"channels": (8, 8, 16, 16)}
TINY_VIT = {"img_size": 32, "depth": 2, "embed_dim": 48}
TASKS: dict[str, Callable[[], Task]] = {
    "resnet18": lambda: classifying("resnet18", 128) if ON_GPU else classifying("resnet18", 32, **TINY_RESNET),
    "vit": lambda: classifying("vit_small_patch16_224", 224 if ON_GPU else 32, **({} if ON_GPU else TINY_VIT)),
    "llama": lambda: predicting("llama"),
    "gpt2": lambda: predicting("gpt2", bos_token_id=0, eos_token_id=0),  # with dropout, so the masks differ too
}


def objective(task: Task, model: torch.nn.Module, backend: str | None, autocast: bool = True) -> Any:
    def loss(*batch: torch.Tensor) -> torch.Tensor:
        with torch.autocast(DEVICE, torch.bfloat16, enabled=autocast):
            return task.loss(model, *batch)

    options = {"device": "sim"} if backend == "warpsmith" and not ON_GPU else None
    return torch.compile(loss, backend=backend, dynamic=False, options=options) if backend else loss


def curve(
    task: Task, steps: int, backend: str | None = None, autocast: bool = True, flip: bool = False
) -> torch.Tensor:
    """`flip` reverses each batch, which changes only the order of sums."""
    model, losses = copy.deepcopy(task.model), []
    optimizer = torch.optim.AdamW(model.parameters(), lr=LEARNING_RATE)
    loss_of = objective(task, model, backend, autocast)
    for step in range(steps):
        torch.manual_seed(1 + step)  # compiling and dropout also draw
        optimizer.zero_grad()
        loss = loss_of(*(x.flip(0) if flip else x for x in task.draw()))
        loss.backward()
        optimizer.step()
        losses.append(loss.detach())
    return torch.stack(losses).double()


def follow(task: Task, steps: int) -> dict[str, Any]:
    """Gaps are from eager mode under autocast, between means over a window of steps."""
    curves = {
        "eager": curve(task, steps),
        "warpsmith": curve(task, steps, "warpsmith"),
        "eager_in_float32": curve(task, steps, autocast=False),
        "eager_reordered": curve(task, steps, flip=True),
    }
    smoothed = {name: losses.unfold(0, min(SMOOTHING, steps), 1).mean(1) for name, losses in curves.items()}

    def summary(name: str) -> dict[str, float]:
        means = smoothed[name]
        figures = {"first": curves[name][0], "halfway": means[len(means) // 2], "last": means[-1]}
        figures |= {"largest_gap": (means - smoothed["eager"]).abs().max()} if name != "eager" else {}
        return {key: round(float(value), 5) for key, value in figures.items()}

    return {"steps": steps, **{name: summary(name) for name in curves}}


def cold_compile(task: Task, backend: str, inference: bool) -> dict[str, Any]:
    batch = task.draw()

    def seconds(loss_of: Callable[..., torch.Tensor]) -> float:
        began = time.perf_counter()
        with torch.set_grad_enabled(not inference):
            loss = loss_of(*batch)
        if not inference:
            loss.backward()
        loss.item()  # waits for the GPU
        return round(time.perf_counter() - began, 2)

    task.model.train(not inference)
    warm_up(DEVICE)
    seconds(objective(task, task.model, None))  # loads PyTorch's libraries
    return {"backend": backend, "inference": inference, "seconds": seconds(objective(task, task.model, backend))}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    jobs = parser.add_subparsers(dest="job", required=True)
    loss, cold = jobs.add_parser("loss"), jobs.add_parser("compile")
    for job in (loss, cold):
        job.add_argument("model", choices=TASKS)
    loss.add_argument("--steps", type=int, default=200)
    cold.add_argument("backend", choices=["inductor", "warpsmith"])
    cold.add_argument("--inference", action="store_true", help="a forward pass in eval mode, with no gradients")
    args = parser.parse_args()
    torch.manual_seed(0)
    task = TASKS[args.model]()
    with warnings.catch_warnings(record=True) as caught:
        result = follow(task, args.steps) if args.job == "loss" else cold_compile(task, args.backend, args.inference)
    fallbacks = sorted({str(each) for warning in caught for each in getattr(warning.message, "fallbacks", ())})
    device = torch.cuda.get_device_name() if ON_GPU else "simulator"
    print(json.dumps({"model": args.model, **result, "fallbacks": fallbacks, "device": device}))


if __name__ == "__main__":
    with empty_caches():
        main()
