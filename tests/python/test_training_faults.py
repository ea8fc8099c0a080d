"""Training steps to which AOTAutograd by itself gives other gradients or draws than eager mode has."""

import pytest
import torch
import torch.nn.functional as F
from torch.utils.checkpoint import checkpoint

from support import assert_same, compiled
from warpsmith.backend import FallbackWarning

may_fall_back = pytest.mark.filterwarnings("ignore::warpsmith.backend.FallbackWarning")


def assert_as_eager(step, **options):
    """`step` takes a function that compiles, or doesn't."""
    outcomes = []
    for prepare in (lambda function: compiled(function, **options), lambda function: function):
        torch.manual_seed(0)
        outcomes.append(step(prepare))
    assert_same(*outcomes)


def leaf(*shape):
    return torch.randn(shape, requires_grad=True)


@torch.library.custom_op("warpsmith_tests::noise_like", mutates_args=())
def noise_like(x: torch.Tensor) -> torch.Tensor:
    return torch.rand_like(x)


noise_like.register_fake(torch.empty_like)


@torch.library.custom_op("warpsmith_tests::fill_with_noise", mutates_args=("x",))
def fill_with_noise(x: torch.Tensor) -> None:
    x.uniform_()


@may_fall_back
@pytest.mark.parametrize(
    "draw",
    [
        torch.randn_like,
        lambda x: torch.randint_like(x, 1000),
        lambda x: torch.empty_like(x).uniform_(),
        F.gumbel_softmax,
        lambda x: F.rrelu(x, training=True),
        lambda x: noise_like(x.detach()),
        lambda x: fill_with_noise(y := torch.zeros_like(x)) or y,
    ],
)
def test_two_draws_in_a_training_step_differ(device, draw):
    x = torch.randn(16, 8, requires_grad=True)
    assert compiled(lambda x: draw(x) - draw(x) + x * 0, fallback=True)(x).any()


def test_equal_calls_with_several_results_return_their_own_memory(device):
    x = torch.randn(4, 8, requires_grad=True)
    first, second = compiled(lambda x: (F.layer_norm(x, (8,)), F.layer_norm(x, (8,))))(x)
    assert_same(first, second)
    assert first.data_ptr() != second.data_ptr()


@may_fall_back
def test_a_checkpoint_does_not_draw_again_in_a_custom_operator(device):
    x = torch.ones(16, requires_grad=True)
    y = compiled(lambda x: checkpoint(lambda x: x * noise_like(x.detach()), x, use_reentrant=False), fallback=True)(x)
    assert torch.equal(torch.autograd.grad(y.sum(), x)[0], y)


@pytest.mark.parametrize("draw", [lambda x: F.dropout(x, 0.25), lambda x: torch.multinomial(x[:9], 64, True)])
def test_dropout_has_the_same_masks_with_and_without_gradients(device, draw):
    def function(x):
        return checkpoint(lambda x: F.dropout(x, 0.5), x, use_reentrant=False) * draw(torch.ones_like(x))

    x = torch.ones(64, requires_grad=True)
    y = checkpoint(compiled(function), x, use_reentrant=True)
    y.sum().backward()
    assert torch.equal(x.grad, y) and 0 < y.count_nonzero() < 64


class Noisy(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return x * 1

    @staticmethod
    def backward(ctx, gradient):
        return gradient + torch.randn(4, device=gradient.device)


@may_fall_back
def test_each_draw_is_made_in_its_own_pass_even_if_nothing_uses_it(device):
    def function(x):
        torch.rand(4, device=x.device)
        return Noisy.apply(x * torch.rand(4, device=x.device))

    def step(prepare):
        x = leaf(4)
        y = prepare(function)(x)
        between = torch.rand(2)
        return y, between, [torch.autograd.grad(y.sum(), x, retain_graph=True) for _ in range(2)], torch.rand(2)

    assert_as_eager(step, fallback=True)


def test_zeros_of_both_signs_stay_apart(device):
    assert_as_eager(lambda prepare: prepare(lambda x: x.copysign(0.0) + 2 * x.copysign(-0.0))(leaf(4)))


class Counting(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, count):
        ctx.count = count
        return x * 1

    @staticmethod
    def backward(ctx, gradient):
        return gradient * ctx.count.add_(1), None


def test_a_backward_pass_may_write_an_input(device):
    def step(prepare):
        x, count, run = leaf(4), torch.zeros(4), prepare(lambda x, count: Counting.apply(x, count))
        for _ in range(2):
            run(x, count).sum().backward()
        return x.grad, count

    assert_as_eager(step)


class Reversed(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return x.view_as(x)

    @staticmethod
    def backward(ctx, gradient):
        return -gradient


@pytest.mark.parametrize(
    "function", [lambda x: [Reversed.apply(x).view(2, 2)], lambda x: [Reversed.apply(y := x * 2)[:2], y]]
)
def test_a_view_of_what_a_custom_function_passes_on_keeps_its_gradient(device, function):
    def step(prepare):
        x = leaf(4)
        return torch.autograd.grad(prepare(function)(x)[0].sum(), x)

    with pytest.warns(FallbackWarning, match="autograd.Function"):
        assert_as_eager(step, fallback=True)


def test_a_custom_function_that_passes_its_operand_on_is_compiled(device):
    def step(prepare):
        x = leaf(4)
        return torch.autograd.grad(prepare(lambda x: Reversed.apply(Reversed.apply(x).sin()).view(2, 2))(x).sum(), x)

    assert_as_eager(step)


@pytest.mark.parametrize("dynamic", [False, True])
def test_gradients_that_accumulate_share_no_memory(device, dynamic):
    def step(prepare):
        token, places, x = leaf(1, 1, 4), leaf(1, 3, 4), torch.randn(1, 2, 4)
        run = prepare(lambda token, places, x: (torch.cat([token, x], 1) + places).sin())
        for _ in range(2):
            run(token, places, x).sum().backward()
        return token.grad.flatten(), places.grad

    assert_as_eager(step, dynamic=dynamic)


@pytest.mark.parametrize("dynamic", [False, True])
def test_a_result_that_the_loss_does_not_use_has_no_part_in_the_gradients(device, dynamic):
    def function(x, y):
        first, second = x.chunk(2)
        return first * 2, second.sqrt() * y, x.argmax(), x.sin()

    def step(prepare):
        run, found = prepare(function), []
        x, y = torch.tensor([1.0, 2, 0, 3], requires_grad=True), leaf(2)
        for used in ([0], [0, 3], [0, 1, 3], [3], [0]):
            results = run(x + (1 in used), y)
            found.append(torch.autograd.grad(sum(results[n].sum() for n in used), (x, y), allow_unused=True))
        assert [each[1] is None for each in found] == [True, True, False, True, True]
        return [[gradient for gradient in each if gradient is not None] for each in found]

    assert_as_eager(step, dynamic=dynamic)


def test_a_result_may_go_unused_in_a_later_graph(device):
    x = torch.tensor([0.0, 1], requires_grad=True)
    used, _ = compiled(lambda x, roots: (x * 2, roots * 3))(x, compiled(lambda x: x.sqrt())(x))
    assert torch.autograd.grad(used.sum(), x)[0].tolist() == [2, 2]


def test_a_hook_gets_a_tensor_although_only_an_unused_result_reads_its_input(device):
    x, y = leaf(4), leaf(4)
    y.register_hook(lambda gradient: gradient.clamp(-1, 1))
    compiled(lambda x, y: (x * 2, y * 3))(x, y)[0].sum().backward()
    assert x.grad.tolist() == [2] * 4 and not y.grad.any()


class Pair(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return x * 2, x * 3

    @staticmethod
    def backward(ctx, first, second):
        return first * (second.abs().mean() + 1)


def test_a_custom_backward_function_gets_zeros_for_an_unused_result(device):
    assert_as_eager(lambda prepare: torch.autograd.grad(prepare(lambda x: Pair.apply(x))(x := leaf(4))[0].sum(), x))


def test_a_backward_pass_that_writes_an_input_leaves_another_calls_values_alone(device):
    def step(prepare):
        x, count, run = leaf(4), torch.ones(4), prepare(lambda x, count: Counting.apply(x * (count + 1), count))
        for result in [run(x, count) for _ in range(2)]:
            result.sum().backward()
        return x.grad

    assert_as_eager(step)


@may_fall_back
@pytest.mark.parametrize("function", [lambda x: x.exp().sum(), lambda x: torch.fft.fft(x).exp().real.sum()])
def test_the_gradient_of_a_gradient_is_refused_and_never_taken_for_zero(device, function):
    with pytest.raises(RuntimeError, match=r"create_graph|double backward"):
        torch.autograd.functional.hessian(compiled(function, fallback=True), torch.randn(4))


def test_a_gradient_that_is_constant_needs_no_graph(device):
    def step(prepare):
        x, frozen = leaf(2, 4), torch.randn(4, 3)
        return torch.autograd.grad(prepare(lambda x, w: x @ w)(x, frozen).sum(), x, create_graph=True)

    assert_as_eager(step)


def test_an_input_may_be_written_once_it_is_cloned(device):
    def step(prepare):
        x, queue = leaf(4), torch.randn(4)
        y = prepare(lambda x, queue: x * queue.clone())(x, queue)
        queue.add_(1)
        return torch.autograd.grad(y.sum(), x)

    assert_as_eager(step)


def test_a_block_without_autocast_has_none_in_its_backward_pass(device):
    def function(x, w):
        with torch.autocast(x.device.type, enabled=False):
            return x @ w

    x = torch.ones(2, 4, requires_grad=True)
    with torch.autocast(x.device.type, torch.bfloat16):
        y = compiled(function)(x, torch.full((4, 2), 1.003))
    assert_same(torch.autograd.grad(y.sum(), x)[0], torch.full((2, 4), 2.006))


def test_a_recomputed_matmul_of_16_bits_is_rounded_in_both_passes(device):
    def function(x, w):
        return checkpoint(torch.matmul, x, w, use_reentrant=False).sin().amin()

    # The sums are exact in float32, and the least sine's is not in bfloat16.
    x = torch.tensor([[432, 0.625], [1, 0]], dtype=torch.bfloat16, requires_grad=True)
    w = torch.ones(2, dtype=torch.bfloat16)
    assert_same(*(torch.autograd.grad(run(x, w), x) for run in (compiled(function), function)))


@pytest.mark.parametrize("reduction", ["mean", "none"])
def test_the_gradient_of_smooth_l1_keeps_a_nan(device, reduction):
    def step(prepare):
        x = torch.tensor([-3, -0.5, 0.25, 0.5, torch.nan], requires_grad=True)
        loss = prepare(lambda x: F.smooth_l1_loss(x, torch.zeros(5), reduction=reduction, beta=0.5))(x)
        return torch.autograd.grad(loss.sum(), x)

    assert_as_eager(step)


def test_a_margin_that_is_just_met_has_no_gradient(device):
    def step(prepare):
        x = torch.tensor([[1.0, 1, -1, 0]], requires_grad=True)
        return torch.autograd.grad(prepare(lambda x, y: F.multi_margin_loss(x, y))(x, torch.tensor([1])), x)

    with pytest.warns(FallbackWarning, match="multi_margin_loss"):
        assert_as_eager(step, fallback=True)


@may_fall_back
def test_a_nested_region_has_gradients(device):
    inner = torch.compiler.nested_compile_region(lambda x: x.sin())

    def step(prepare):
        x = leaf(4)
        return torch.autograd.grad(prepare(lambda x: inner(inner(x)))(x).sum(), x)

    assert_as_eager(step, fallback=True)


def two_layers(x):
    hidden = x.sin()
    return hidden, hidden.exp(), hidden.detach() * x, hidden[1:]


def test_a_retained_gradient_that_would_lack_a_part_is_refused(device):
    hidden, later, _, _ = compiled(two_layers)(leaf(5))
    hidden.retain_grad()
    with pytest.raises(RuntimeError, match="call retain_grad inside"):
        (hidden + later).sum().backward()


@pytest.mark.parametrize(("retained", "used"), [(0, 0), (1, 1), (0, 2), (0, 3)])
def test_a_retained_gradient_that_is_whole_is_kept(device, retained, used):
    def step(prepare):
        returned = prepare(two_layers)(leaf(5))
        returned[retained].retain_grad()
        (returned[retained].square().sum() + returned[used].sum()).backward()
        return returned[retained].grad

    assert_as_eager(step)


def test_a_gradient_retained_inside_the_function_is_whole(device):
    def function(x):
        hidden = x.sin()
        hidden.retain_grad()
        return hidden, hidden.exp()

    def step(prepare):
        hidden, later = prepare(function)(leaf(5))
        (hidden * later).sum().backward()
        return hidden.grad

    assert_as_eager(step, fullgraph=False)


@pytest.mark.parametrize("function", [lambda x, y: (v := x.view(5), v.sin()), lambda x, y: (h := x * 2, y.add_(h) * 2)])
@may_fall_back
def test_a_retained_gradient_is_checked_through_views_and_writes_of_inputs(device, function):
    y = leaf(5) * 1
    first, second = compiled(function, fallback=True)(leaf(5), y)
    first.retain_grad()
    with pytest.raises(RuntimeError, match="call retain_grad inside"):
        (first + (y if y._version else second)).sum().backward()


def test_an_input_and_a_result_written_since_retain_their_gradients(device):
    def step(prepare):
        x = leaf(5) * 1
        same, hidden, later = prepare(lambda x: (x.contiguous(), h := x * 2, h + 1))(x)
        same.retain_grad()
        hidden.relu_().retain_grad()
        (hidden * later).sum().backward()
        return same.grad, hidden.grad

    assert_as_eager(step)


def test_an_optimizer_in_a_hook_skips_what_only_an_unused_result_reads(device):
    def step(prepare):
        weight = leaf(3)
        optimizer = torch.optim.AdamW([weight], lr=0.1, weight_decay=0.5)
        weight.register_post_accumulate_grad_hook(lambda _: optimizer.step())
        prepare(lambda x, w: (x.sin(), w.sin()))(leaf(3), weight)[0].sum().backward()
        return weight

    assert_as_eager(step)


def test_compiled_autograd_takes_an_unused_result(device):
    x = leaf(4)
    with torch._dynamo.compiled_autograd._enable(torch.compile(backend="eager")):
        compiled(lambda x: (h := x * 2, h.sin()))(x)[1].sum().backward()
    assert_same(x.grad, 2 * (2 * x.detach()).cos())


@pytest.mark.parametrize("dynamic", [False, True])
@pytest.mark.parametrize(
    "before",
    [torch.rsqrt, torch.sqrt, torch.log, lambda x: x.rsqrt().t(), lambda x: x.sqrt().rsqrt(), lambda x: 1 / x * 2],
)
def test_the_gradient_of_sgn_is_zero_whatever_multiplies_it(device, before, dynamic):
    def step(prepare):
        x = torch.arange(9.0).view(3, 3).requires_grad_()
        prepare(lambda x: before(x).sgn() + x)(x).sum().backward()
        return x.grad

    assert_as_eager(step, dynamic=dynamic)


@pytest.mark.parametrize("tied", [False, True])
def test_a_grad_scaler_skips_the_steps_that_it_skips_in_eager_mode(device, tied):
    def step(prepare):
        def loss_of(x):
            y = F.linear(x, weight, bias).float().mean()
            return y + weight.square().mean() if tied else y

        weight, bias = leaf(4, 8), leaf(4)
        function, optimizer, history = prepare(loss_of), torch.optim.SGD([weight, bias], lr=0.1), []
        scaler = torch.amp.GradScaler(device.type, init_scale=2.0**24, backoff_factor=2.0**-4, growth_interval=1)
        # The output's gradient overflows in the first step, then only the sums over the batch do, and then none.
        for _ in range(6):
            with torch.autocast(device.type, torch.float16):
                loss = function(torch.rand(16, 8) + 2.5)
            scaler.scale(loss).backward()
            scaler.step(optimizer)
            scaler.update()
            optimizer.zero_grad()
            history.append((scaler.get_scale(), weight.detach().half(), bias.detach().half()))
        assert [scale for scale, *_ in history] == [2**20, 2**16, 2**17, 2**13, 2**14, 2**15]
        return history

    assert_as_eager(step)


def test_gradients_accumulate_over_calls_and_over_retained_graphs(device):
    def step(prepare):
        weight, bias = leaf(8, 8), leaf(4, 8)
        function = prepare(lambda x: F.layer_norm(x @ weight, (8,)).tanh() + bias)
        first, second = function(torch.randn(4, 8)), function(torch.randn(4, 8))
        # The bias's gradient is this tensor itself, which accumulating must leave alone.
        seed = torch.randn(4, 8)
        # A graph is retained only after its backward pass was compiled for one that is not.
        first.backward(seed)
        second.backward(seed, retain_graph=True)
        function(torch.randn(4, 8)).square().sum().backward()
        second.backward(seed)
        return weight.grad, bias.grad, seed

    assert_as_eager(step)
