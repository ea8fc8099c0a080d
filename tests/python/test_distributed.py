"""Training in two processes, under DistributedDataParallel and FSDP2, compared with eager mode in the same two.

Starting a rank costs more than a case does, so one test runs every case. Each rank runs this file as a script."""

import contextlib
import faulthandler
import functools
import os
import subprocess
import sys
import warnings

import pytest
import torch
import torch.distributed as dist
from torch import nn
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import MixedPrecisionPolicy, fully_shard
from torch.distributed.tensor import DTensor
from torch.nn.parallel import DistributedDataParallel
from torch.utils.checkpoint import checkpoint

from support import TOLERANCES, assert_same
from warpsmith.backend import FallbackWarning

RANKS = 2
DEADLINE_SECONDS = 600
CASES = []
expects_kernels = False


@pytest.mark.skipif(not (dist.is_available() and dist.is_gloo_available()), reason="needs gloo")
def test_two_ranks_train_as_in_eager_mode(tmp_path):
    """The ranks keep in step, so they compile each graph at the same time, into a cache that starts empty."""
    cache, logs = tmp_path / "cache", [tmp_path / f"rank{rank}.log" for rank in range(RANKS)]
    environment = os.environ | {
        "GLOO_SOCKET_IFNAME": "lo",
        "OMP_NUM_THREADS": "1",
        "PYTHONPATH": os.pathsep.join(sys.path),
        "WARPSMITH_CACHE_DIR": str(cache),
    }
    with contextlib.ExitStack() as stack:
        ranks = []
        for rank, log in enumerate(logs):
            command = [sys.executable, __file__, str(rank), tmp_path / "store"]
            output = stack.enter_context(log.open("w"))
            ranks.append(stack.enter_context(subprocess.Popen(command, env=environment, stdout=output, stderr=output)))
            stack.callback(ranks[-1].kill)
        statuses = [rank.wait(DEADLINE_SECONDS + 60) for rank in ranks]
    said = "\n".join(f"{log.name}:\n{log.read_text()}" for log in logs)
    assert statuses == [0] * RANKS, said
    assert said.count("passed: ") == RANKS * len(CASES), said
    assert "warpsmith: " not in said, "the cache complains"
    assert any(cache.iterdir())


def case(dtype=torch.float32, least_graphs=1):
    """A case takes a function that compiles, or doesn't. `dtype` is the narrowest that it computes in."""
    return lambda function: CASES.append((function, TOLERANCES[dtype], least_graphs))


def check_compiled():
    """Fallback is off, so what Dynamo traces runs in kernels. But Dynamo may also skip a function, without a word."""
    assert torch.compiler.is_compiling() == expects_kernels


class Block(nn.Module):
    def __init__(self, checkpointed=False):
        super().__init__()
        self.norm, self.linear, self.checkpointed = nn.LayerNorm(8), nn.Linear(8, 8), checkpointed

    def branch(self, x):
        return self.linear(self.norm(x)).tanh()

    def forward(self, x):
        check_compiled()
        return x + (checkpoint(self.branch, x, use_reentrant=False) if self.checkpointed else self.branch(x))


class Stack(nn.Sequential):
    def forward(self, x):
        """Dynamo starts no graph in a method of PyTorch's own."""
        for layer in self:
            x = layer(x)
        return x


class Layers(nn.Module):
    """Three linear layers, which `function` connects."""

    def __init__(self, function):
        super().__init__()
        self.layers, self.function = nn.ModuleList(nn.Linear(8, 8) for _ in range(3)), function

    def forward(self, x):
        check_compiled()
        return self.function(x, *self.layers)


def blocks(**options):
    return Stack(Block(**options), Block(**options))


def in_buckets(model, **options):
    """With a bucket for each layer, Dynamo cuts the graph at each."""
    return DistributedDataParallel(model, bucket_cap_mb=1e-5, **options)


def sharded(model, prepare=lambda block: block, **options):
    mesh = init_device_mesh("cpu", (RANKS,))
    for place, block in enumerate(model):
        model[place] = fully_shard(prepare(block), mesh=mesh, **options)
    return fully_shard(model, mesh=mesh, **options)


def copies(tensors):
    return [x if x is None else (x.full_tensor() if isinstance(x, DTensor) else x).detach().clone() for x in tensors]


def mean_square(y):
    return y.float().square().mean()


def train(model, run=None, backward=None, rows=(4, 4, 4)):
    """Each step's loss, gradients, weights and buffers. `backward` takes a batch, and gives its loss."""

    def plain(x):
        (loss := mean_square((model if run is None else run)(x))).backward()
        return loss

    optimizer, history = torch.optim.SGD(model.parameters(), lr=0.1, momentum=0.9, weight_decay=0.1), []
    torch.manual_seed(dist.get_rank())
    for count in rows:
        loss = (backward or plain)(torch.randn(count, 8))
        history.append(copies([loss, *(weight.grad for weight in model.parameters())]))
        optimizer.step()
        optimizer.zero_grad()
        history.append(copies([*model.parameters(), *model.buffers()]))
    return history


def train_with_scaler(model, run):
    """The scale starts too high, and grows until it is so again."""
    optimizer, history = torch.optim.SGD(model.parameters(), lr=0.1), []
    scaler = torch.amp.GradScaler("cpu", init_scale=2.0**19, growth_interval=2)
    torch.manual_seed(dist.get_rank())
    for _ in range(7):
        scaler.scale(loss := mean_square(run(torch.randn(4, 8)))).backward()
        scaler.step(optimizer)
        scaler.update()
        optimizer.zero_grad()
        history.append((scaler.get_scale(), copies([loss, *model.parameters()])))
    scales = [scale for scale, _ in history]
    assert scales[0] < 2**19 and scales != sorted(scales, reverse=True)
    return history


@case()
def around_ddp(prepare):
    model = DistributedDataParallel(blocks())
    return train(model, prepare(model))


@case(least_graphs=3)
def inside_ddp_with_checkpoints(prepare):
    return train(in_buckets(prepare(Stack(Block(), Block(checkpointed=True)), fullgraph=True), static_graph=True))


@case(least_graphs=3)
def ddp_accumulating_into_bucket_views(prepare):
    model = in_buckets(blocks(), gradient_as_bucket_view=True)
    run = prepare(model)

    def backward(x):
        with model.no_sync():
            y = run(x)
            y.mean().backward(retain_graph=True)
            mean_square(y).backward()
        (loss := mean_square(run(x.flip(1)))).backward()
        return loss

    return train(model, backward=backward)


@case()
def ddp_with_a_head_that_no_rank_uses(prepare):
    """It has no gradient, so its weights don't decay."""
    model = DistributedDataParallel(Layers(lambda x, a, b, c: (b(h := a(x).tanh()), c(h))), find_unused_parameters=True)
    run = prepare(model)
    return train(model, lambda x: run(x)[0])


@case(least_graphs=3)
def ddp_with_a_head_for_each_rank(prepare):
    model = in_buckets(Layers(lambda x, a, b, c: (b(h := a(x).tanh()), c(h))), find_unused_parameters=True)
    run = prepare(model)
    return train(model, lambda x: run(x)[dist.get_rank()])


@case(least_graphs=3)
def ddp_broadcasting_batch_norms_buffers(prepare):
    model = in_buckets(Stack(Block(), nn.BatchNorm1d(8), nn.ReLU(inplace=True), Block()))
    run = prepare(model)
    history = train(model, run, rows=(16, 16, 16))
    model.eval()
    with torch.no_grad():
        return history, run(torch.randn(4, 8))


@case(least_graphs=3)
def ddp_with_views_across_buckets_and_sizes_that_vary(prepare):
    def function(x, first, second, third):
        hidden = first(x)
        left, right = hidden[:, :4], hidden[:, 4:]
        left.add_(third(second(x))[:, 4:])
        return left * right

    model = in_buckets(Layers(function))
    return train(model, prepare(model), rows=[count + dist.get_rank() for count in (4, 6, 8)])


@case(least_graphs=3)
def ddp_with_overlapping_views_across_buckets(prepare):
    """The last piece stays with PyTorch."""

    def function(x, first, second, third):
        hidden = first(x)
        left, y = hidden[:, :4], third(second(x))
        left.add_(y[:, 4:])
        return hidden * y

    model = in_buckets(Layers(function))
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", FallbackWarning)
        return train(model, prepare(model, fallback=True), rows=(4, 6, 6))


@case(torch.float16, least_graphs=3)
def ddp_with_a_grad_scaler(prepare):
    model = in_buckets(blocks())
    return train_with_scaler(model, torch.autocast("cpu", torch.float16)(prepare(model)))


@case()
def fsdp_with_compiled_blocks_accumulating(prepare):
    model = sharded(blocks(), functools.partial(prepare, fullgraph=True))

    def backward(x):
        for is_last, half in enumerate(x.chunk(2)):
            model.set_requires_gradient_sync(bool(is_last))
            (loss := mean_square(model(half))).backward()
        return loss

    return train(model, backward=backward, rows=(8, 8, 8))


@case()
def around_fsdp(prepare):
    model = sharded(blocks())
    return train(model, prepare(model))


@case(torch.bfloat16)
def fsdp_with_mixed_precision_and_checkpoints(prepare):
    policy = MixedPrecisionPolicy(param_dtype=torch.bfloat16, reduce_dtype=torch.float32)
    return train(sharded(blocks(checkpointed=True), prepare, mp_policy=policy))


@case(torch.float16)
def fsdp_with_a_grad_scaler(prepare):
    policy = MixedPrecisionPolicy(param_dtype=torch.float16, reduce_dtype=torch.float32)
    model = sharded(blocks(), prepare, mp_policy=policy)
    return train_with_scaler(model, model)


@case()
def fsdp_with_two_models_of_the_same_blocks(prepare):
    """They share compiled graphs, and the second's weights are freed during the first's backward pass."""
    models = nn.ModuleList(sharded(blocks(), prepare) for _ in range(2))

    def backward(x):
        losses = [mean_square(model(x)) for model in models]
        for loss in losses:
            loss.backward()
        return sum(losses)

    return train(models, backward=backward)


@case()
def collectives_between_kernels(prepare):
    def function(x, first, second, third):
        hidden = first(x)
        dist.all_reduce(total := hidden.detach().mean(0))
        return third(second(hidden - total / RANKS).tanh())

    model = DistributedDataParallel(Layers(function))
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", FallbackWarning)
        history = train(model, prepare(model, fallback=True))
    left = [str(each) for warning in caught for each in getattr(warning.message, "fallbacks", ())]
    assert bool(left) == expects_kernels and all("_c10d" in each for each in left), left
    return history


def with_kernels(model, fallback=False, **more):
    return torch.compile(model, backend="warpsmith", options={"device": "sim", "fallback": fallback}, **more)


def run_cases(rank, store_path):
    global expects_kernels
    faulthandler.enable()
    faulthandler.dump_traceback_later(DEADLINE_SECONDS, exit=True)
    # Dynamo refuses buckets that are smaller than the first, of 1 MiB.
    dist._DEFAULT_FIRST_BUCKET_BYTES = 8
    store = dist.FileStore(store_path, RANKS)
    dist.init_process_group("gloo", store=store, rank=rank, world_size=RANKS)
    graphs = torch._dynamo.utils.counters["aot_autograd"]
    for function, tolerance, least_graphs in CASES:
        print(f"running: {function.__name__}", flush=True)
        torch.compiler.reset()
        before, outcomes = graphs["total"], []
        for expects_kernels in (True, False):
            torch.manual_seed(0)
            outcomes.append(function(with_kernels if expects_kernels else lambda model, **_: model))
        assert_same(*outcomes, tolerance)
        assert graphs["total"] - before >= least_graphs
        print(f"passed: {function.__name__}", flush=True)
    # A rank that left gloo's own barrier first could close its socket under the other.
    store.set(f"done {rank}", "")
    store.wait([f"done {each}" for each in range(RANKS)])


if __name__ == "__main__":
    try:
        run_cases(int(sys.argv[1]), sys.argv[2])
    except BaseException:
        sys.excepthook(*sys.exc_info())
        os._exit(1)
    # gloo's threads may hang or abort an orderly exit once the other rank has gone.
    os._exit(0)
