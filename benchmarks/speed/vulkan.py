#!/usr/bin/env python3
"""Times one row through Vulkan and under torch.compile on CUDA, on the same GPU, and prints a JSON line.

Both times are the GPU's alone: Vulkan's timestamps, and the replay of a CUDA graph. Float32 is without TF32 on both.
`error` is the distance from eager's float32 result in the 2-norm. `copy` is the time of a copy of as many bytes as the
row's inputs and results have. It needs timm and transformers.
"""

import argparse
import copy
import json
import statistics
import time
from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import nn

from warpsmith.devices import open_device

ROUNDS = 7
Row = tuple[nn.Module, list[torch.Tensor]]
Step = Callable[[], list[torch.Tensor]]


class Function(nn.Module):
    def __init__(self, function: Callable[..., torch.Tensor], *held: nn.Module) -> None:
        super().__init__()
        self.function, self.held = function, nn.ModuleList(held)

    def forward(self, *inputs: torch.Tensor) -> torch.Tensor:
        return self.function(*self.held, *inputs)


class UNet(nn.Module):
    def __init__(self, widths: tuple[int, ...] = (64, 128, 256)) -> None:
        super().__init__()

        def block(given: int, made: int) -> nn.Module:
            layers = ((nn.Conv2d(n, made, 3, padding=1), nn.GroupNorm(8, made), nn.SiLU()) for n in (given, made))
            return nn.Sequential(*(layer for three in layers for layer in three))

        self.down = nn.ModuleList(map(block, (4, *widths), widths))
        self.up = nn.ModuleList(
            block(low + high, high) for low, high in zip(widths[:0:-1], widths[-2::-1], strict=True)
        )
        self.last = nn.Conv2d(widths[0], 4, 1)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        skips: list[torch.Tensor] = []
        for block in self.down:
            skips.append(x := block(F.avg_pool2d(x, 2) if skips else x))
        for block, skip in zip(self.up, skips[-2::-1], strict=True):
            x = block(torch.cat([F.interpolate(x, scale_factor=2), skip], 1))
        return self.last(x)


def vision(name: str, batch: int, **options: object) -> Row:
    import timm

    return timm.create_model(name, **options), [torch.randn(batch, 3, 224, 224)]


def whisper() -> Row:
    import transformers

    encoder = transformers.WhisperModel(transformers.WhisperConfig(decoder_layers=0)).encoder
    return Function(lambda model, x: model(x).last_hidden_state, encoder), [torch.randn(4, 80, 3000)]


def llama() -> Row:
    import transformers

    config = transformers.LlamaConfig(
        hidden_size=576, intermediate_size=1536, num_hidden_layers=6, num_attention_heads=9, num_key_value_heads=3
    )
    model = transformers.LlamaModel(config)
    return Function(lambda model, x: model(x, use_cache=False).last_hidden_state, model), [
        torch.randint(32000, [8, 512])
    ]


def kernel(function: Callable[..., torch.Tensor], *shapes: tuple[int, ...]) -> Callable[[], Row]:
    return lambda: (Function(function), [torch.randn(shape) for shape in shapes])


LARGE = (16384, 4096)
ROWS: dict[str, Callable[[], Row]] = {
    "resnet": lambda: vision("resnet18", 32, zero_init_last=False),
    "vit": lambda: vision("vit_small_patch16_224", 16, depth=6),
    "whisper": whisper,
    "llama": llama,
    "unet": lambda: (UNet(), [torch.randn(8, 4, 64, 64)]),
    "gated": kernel(lambda x, y: F.silu(x) * y, LARGE, LARGE),
    "softmax": kernel(lambda x: x.softmax(-1), LARGE),
    "layer_norm": kernel(lambda x, w, b: F.layer_norm(x, w.shape, w, b), LARGE, LARGE[1:], LARGE[1:]),
    "row_sums": kernel(lambda x: x.sum(1), LARGE),
    "transpose": kernel(lambda x: x.T.contiguous(), LARGE),
    "linear": kernel(F.linear, (4096, 2048), (4096, 2048)),
    "matmul": kernel(torch.matmul, (4096, 2048), (2048, 4096)),
    "convolution": kernel(lambda x, w: F.conv2d(x, w, padding=1), (32, 128, 28, 28), (128, 128, 3, 3)),
    "attention": kernel(F.scaled_dot_product_attention, *[(8, 8, 1024, 64)] * 3),
}


def step_of(row: Row, device: str, dtype: torch.dtype, trains: bool, **compiling: object) -> Step:
    model = copy.deepcopy(row[0]).to(device, dtype).eval()
    # Whisper's layer drop would break the graph, and what ran in eager mode on the CPU would go untimed.
    for layer in model.modules():
        layer.training = trains and isinstance(layer, torch.nn.BatchNorm2d)
    inputs = [x.to(device, dtype if x.is_floating_point() else None) for x in row[1]]
    weights = [weight for weight in model.parameters() if weight.requires_grad]

    def forward(*inputs: torch.Tensor) -> torch.Tensor:
        return model(*inputs).float().sin().sum(-1).mean() if trains else model(*inputs)

    run = torch.compile(forward, dynamic=False, fullgraph=True, **compiling) if compiling else forward

    def step() -> list[torch.Tensor]:
        with torch.set_grad_enabled(trains):
            result = run(*inputs)
            return list(torch.autograd.grad(result, weights, materialize_grads=True)) if trains else [result]

    return step


def cuda_timer(step: Callable[[], object]) -> Callable[[], float]:
    graph, start, end = torch.cuda.CUDAGraph(), *(torch.cuda.Event(enable_timing=True) for _ in range(2))
    with torch.cuda.graph(graph, stream=torch.cuda.current_stream()):
        step()

    def microseconds() -> float:
        graph.replay()
        start.record()
        graph.replay()
        end.record()
        end.synchronize()
        return 1e3 * start.elapsed_time(end)

    return microseconds


def error_of(got: list[torch.Tensor], exact: list[torch.Tensor]) -> float:
    ours, theirs = (torch.cat([x.cuda().float().flatten() for x in each]) for each in (got, exact))
    return float(f"{(ours - theirs).norm() / theirs.norm():.2g}")


def medians(timers: dict[str, Callable[[], float]]) -> dict[str, float]:
    samples = [{who: timer() for who, timer in timers.items()} for _ in range(ROUNDS)]
    return {who: round(statistics.median(each[who] for each in samples), 1) for who in timers}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("row", choices=ROWS)
    parser.add_argument("dtype", choices=["float32", "float16"])
    parser.add_argument("--train", action="store_true", help="time the forward and the backward pass")
    parser.add_argument("--rival", choices=["inductor", "eager"], default="inductor")
    given = parser.parse_args()
    torch.manual_seed(0)
    torch.backends.cudnn.benchmark, torch.backends.cudnn.allow_tf32 = True, False
    torch.cuda.set_stream(torch.cuda.Stream())
    row, dtype, vulkan = ROWS[given.row](), getattr(torch, given.dtype), open_device("vulkan")
    exact = step_of(row, "cuda", torch.float32, given.train)()
    theirs = step_of(row, "cuda", dtype, given.train, backend=given.rival)
    ours = step_of(row, "cpu", dtype, given.train, backend="warpsmith", options={"device": "vulkan", "fallback": False})
    began = time.perf_counter()
    errors = {"vulkan": error_of(ours(), exact)}
    seconds = round(time.perf_counter() - began, 1)
    errors[given.rival] = error_of(theirs(), exact)
    moved = torch.empty(sum(x.numel() for x in (*row[1], *exact)) // 2, dtype=dtype, device="cuda")
    timers = {given.rival: cuda_timer(theirs), "copy": cuda_timer(moved.clone)}
    times = medians(timers | {"vulkan": lambda: vulkan.microseconds(ours)})
    card = torch.cuda.get_device_name()
    print(json.dumps({**vars(given), "card": card, "microseconds": times, "error": errors, "compile_s": seconds}))


if __name__ == "__main__":
    main()
