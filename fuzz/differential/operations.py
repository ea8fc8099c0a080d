"""What a program's steps are drawn from.

{0}, {1} and {2} are tensors of numbers, $i is a tensor of zeros and ones, and $t is one of them with no axes. $d and $e
are axes of {0}, $k is the integer argument or a constant, $b is True or False, and $f is a float type.
"""

ELEMENTWISE = [
    *(f"{{0}}.{name}()" for name in ("sin", "tanh", "sigmoid", "relu", "abs", "neg", "square", "floor", "sgn")),
    "F.gelu({0})",
    "F.silu({0})",
    "({0}.abs() + 1).log()",
    "({0}.abs() + 1).rsqrt()",
    "{0}.clamp(-1, 1)",
    "{0}.clamp(max=3).exp()",
    "{0} / 0.07",
    "{0} * 3**-0.5",
    "{0}.to($f, copy=True)",
    "({0} * 3).clamp(-100, 100).to(torch.int32)",
    "{0} + {1}",
    "{0} - {1}",
    "{0} * {1}",
    "{0} / ({1}.abs() + 1)",
    "torch.maximum({0}, {1})",
    "torch.where({0} > {1}, {0}, {1} * 2)",
    "{0}.masked_fill({1} < 0, 0.5)",
]

STEPWISE = [
    "{0} * (k % 2)",
    "{0} + k // 2",
    "{0} * min(k, 3)",
    "{0} * ({0}.shape[$d] % 2)",
    "{0} + {0}.shape[$d] % 3",
    "{0} * min({0}.shape[$d], {0}.shape[$e])",
    "{0}.trace()",
]

SIZES = [
    *STEPWISE,
    "{0} * {0}.shape[$d] ** -0.5",
    "{0}.sin() if {0}.shape[$d] % 2 else {0}.cos()",
    "{0} * 2 if {0}.shape[$d] > 8 else {0} + 1",
    "{0}[: $k + 1]",
    "{0}[: {0}.shape[0] // 2 + 1]",
    "{0}[..., $k % {0}.shape[-1]]",
    "{0}.roll($k, $d)",
    "{0}.tril($k - 2)",
    "{0} * (torch.arange({0}.shape[-1], device={0}.device) <= $k)",
    "{0}.diagonal(0, $d, $e)",
]

VIEWS = [
    "{0}.transpose($d, $e)",
    "{0}.flatten()",
    "{0}.reshape(-1, {0}.shape[-1])",
    "{0}.unsqueeze($d)",
    "{0}[1:]",
    "{0}[..., ::2]",
    "{0}[..., 1:-1]",
    "{0}.select($d, -1)",
    "{0}.chunk(2, $d)[-1]",
    "{0}.unfold($d, 2, 2)",
    "{0}.expand(2, *{0}.shape)",
    "{0}.contiguous()",
    "{0}.detach()",
    "F.dropout({0}, 0.3, training=False)",
    "x0.as_strided((3,), (2,), 1)",
    "{0}.flip($d)",
    "torch.cat([{0}, {1}], $d)",
    "torch.stack([{0}, {1}], $d)",
    "F.pad({0}, (1, 2))",
    "F.interpolate({0}[None], scale_factor=1.2)[0]",
    "F.pad({0}, (1, 1), 'reflect')",
    "F.pad({0}, (2, 1), 'replicate')",
]

# Each reads a fresh tensor, since eager mode's result is undefined if one operator's operands overlap.
WRITES = [
    "{0}.add_({1} * 0.5)",
    "{0}.copy_({0} - {1})",
    "{0}.mul_(2)",
    "{0}.data.mul_(2)",
    "{0}.relu_()",
    "torch._foreach_mul_([{0}], 0.5)",
    "torch.add({0}.flip($d), 1, out={0})",
    "{0}.diagonal(0, $d, $e).zero_()",
    "{0}[1:] += 1",
    "{0}[$k % {0}.shape[0]] = {1}.sum()",
    "{0}[..., ::2] = 0.25",
    "{0}[$t] = 1.5",
    "{0}.masked_fill_({1} > 0, -1)",
    "{0}.index_add_($d, $i, {0}.index_select($d, $i))",
    "{0}.index_copy_($d, $t[None], {0}.sum($d, True))",
    "{0}.index_fill_($d, $i, 0.5)",
    "{0}.index_put_(($i,), {0}[$i] * 0.5, accumulate=$b)",
    "{0}[-1].index_copy_(0, $t[None], {1}[0].amax(0, True))",
    "{0}.scatter_($d, {0}.argmax($d, True), 0.25)",
    "{0}[1:] = {0}[:-1] * 2",
]

REDUCTIONS = [
    *(f"{{0}}.{name}($d, $b)" for name in ("sum", "mean", "amax", "amin", "logsumexp", "argmax")),
    "{0}.sum()",
    "{0}.amax($d)",
    "{0}.max($d).values",
    "{0}.var($d, correction=0, keepdim=$b)",
    "{0}.softmax($d)",
    "{0}.log_softmax($d)",
    "{0}.cumsum($d)",
    "{0}.sort(dim=$d, descending=$b, stable=True).values",
    "{0}.argsort(dim=$d, descending=$b, stable=True)",
    "{0}.detach().topk(2, $d, $b).values",
    "{0}.detach().median($d, $b).values",
    "{0}.detach().kthvalue(2, $d, $b).values",
    "{0}.gather($d, {1}.argsort(dim=$d, stable=True))",
    "torch.histc({0}.detach(), 4, -2, 2)",
    "torch.bucketize({0}, {1}.flatten().sort().values, right=$b)",
    "{0} - {0}.mean($d, True)",
    "({0} == {0}.amax($d, True)).any($d)",
    "F.layer_norm({0}, {0}.shape[-1:])",
    "F.normalize({0}, dim=$d, eps=0.01)",
    "F.avg_pool1d({0}, 2, 1)",
    "F.max_pool1d({0}, 2)",
]


def _attention(keys: str, mask: str) -> str:
    return f"F.scaled_dot_product_attention({{0}}[None, None], {keys}[None, None], {keys}[None, None], {mask})[0, 0]"


MATMULS = [
    "{0} @ {1}",
    "{0} @ {1}.mT",
    "{0}.mT @ {1}",
    "F.linear({0}, {1})",
    "F.linear({0}, {1}, {2})",
    "checkpoint(torch.matmul, {0}, {1}, use_reentrant=False)",
    _attention("{1}", "is_causal=$b"),
    _attention("{1}", "torch.arange({1}.shape[0], device={1}.device)[None] <= $t + $k"),
    _attention("{0}", "$i.cumsum(0)[:, None] == $i.cumsum(0)"),
    _attention("{1}[$i]", "None"),
    "(torch.stack([{1}, {1}.flip(0)])[$i] @ {0}[..., None])[..., 0]",
    "F.conv1d({0}.mT, {1}[..., None].expand(-1, -1, 3), stride=2, padding=1)",
]

LOOKUPS = [
    "{0}[$i]",
    "{0}[$t] * 2",
    "{0}.index_select($d, $i)",
    "{0}.index_add($d, $i, {1}.index_select($d, $i))",
    "F.one_hot($i, 3) * {0}.sum()",
    "F.cross_entropy({0}, $i)",
]

RECOMPUTED = ["F.gelu({0})", "F.silu({0})", "{0} / 0.07", "{0} * 3**-0.5", "{0} + {1}", "{0}.sin()"]
COMPARED_WITH_SAVED = ["{0}.amax($d, $b)", "{0}.amin($d, $b)", "{0}.logsumexp($d, $b)", "{0}.softmax($d)"]

WEIGHTED = [(ELEMENTWISE, 6), (SIZES, 3), (VIEWS, 4), (WRITES, 3), (REDUCTIONS, 4), (MATMULS, 2), (LOOKUPS, 1)]
