"""Model-written Triton kernels, for the simulator to run."""

import triton
import triton.language as tl


@triton.jit
def add(x, y, out, n, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(out + at, tl.load(x + at, at < n) + tl.load(y + at, at < n), at < n)


@triton.jit
def add_without_mask(x, y, out, n, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(out + at, tl.load(x + at) + tl.load(y + at, at < n), at < n)


@triton.jit
def total(x, out, ATOMIC: tl.constexpr, BLOCK: tl.constexpr):
    part = tl.sum(tl.load(x + tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)))
    if ATOMIC:
        tl.atomic_add(out, part)
    else:
        tl.store(out, tl.load(out) + part)


@triton.jit
def softmax(x, out, columns, BLOCK: tl.constexpr):
    column = tl.arange(0, BLOCK)
    at = tl.program_id(0) * columns + column
    row = tl.load(x + at, column < columns, -float("inf"))
    powers = tl.exp(row - tl.max(row))
    tl.store(out + at, powers / tl.sum(powers), column < columns)


@triton.jit
def layer_norm(x, weight, bias, out, columns, epsilon, BLOCK: tl.constexpr):
    column = tl.arange(0, BLOCK)
    inside = column < columns
    at = tl.program_id(0) * columns + column
    row = tl.load(x + at, inside, 0.0).to(tl.float32)
    centred = tl.where(inside, row - tl.sum(row) / columns, 0.0)
    normal = centred * tl.rsqrt(tl.sum(centred * centred) / columns + epsilon)
    tl.store(out + at, normal * tl.load(weight + column, inside) + tl.load(bias + column, inside), inside)


@triton.jit
def matmul(a, b, c, m, n, k, b_row, b_column, TILE: tl.constexpr, STEP: tl.constexpr):
    rows = tl.program_id(0) * TILE + tl.arange(0, TILE)[:, None]
    columns = tl.program_id(1) * TILE + tl.arange(0, TILE)[None, :]
    sums = tl.zeros((TILE, TILE), tl.float32)
    for start in range(0, k, STEP):
        along = start + tl.arange(0, STEP)
        left = tl.load(a + rows * k + along[None, :], (rows < m) & (along[None, :] < k), 0.0)
        right = tl.load(b + along[:, None] * b_row + columns * b_column, (along[:, None] < k) & (columns < n), 0.0)
        sums = tl.dot(left, right, sums)
    tl.store(c + rows * n + columns, sums, (rows < m) & (columns < n))


@triton.jit
def matmul_by_descriptors(a, b, c, k, TILE: tl.constexpr, STEP: tl.constexpr):
    row, column = tl.program_id(0) * TILE, tl.program_id(1) * TILE
    sums = tl.zeros((TILE, TILE), tl.float32)
    for start in range(0, k, STEP):
        sums = tl.dot(a.load([row, start]), b.load([start, column]), sums)
    c.store([row, column], sums.to(tl.float16))


@triton.jit
def matmul_making_descriptors(a, b, c, m, n, k, TILE: tl.constexpr, STEP: tl.constexpr):
    matmul_by_descriptors(
        tl.make_tensor_descriptor(a, [m, k], [k, 1], [TILE, STEP]),
        tl.make_tensor_descriptor(b, [k, n], [n, 1], [STEP, TILE]),
        tl.make_tensor_descriptor(c, [m, n], [n, 1], [TILE, TILE]),
        k,
        TILE,
        STEP,
    )


@triton.jit
def causal_attention(q, k, v, out, length, scale, TILE: tl.constexpr, WIDTH: tl.constexpr):
    head = tl.program_id(1) * length * WIDTH + tl.arange(0, WIDTH)[None, :]
    rows = tl.program_id(0) * TILE + tl.arange(0, TILE)
    queries = tl.load(q + head + rows[:, None] * WIDTH)
    highest = tl.full((TILE,), -float("inf"), tl.float32)
    weight = tl.zeros((TILE,), tl.float32)
    sums = tl.zeros((TILE, WIDTH), tl.float32)
    for start in range(0, (tl.program_id(0) + 1) * TILE, TILE):
        keys = start + tl.arange(0, TILE)
        scores = tl.dot(queries, tl.load(k + head + keys[:, None] * WIDTH).T) * scale
        scores = tl.where(keys[None, :] <= rows[:, None], scores, -float("inf"))
        new_highest = tl.maximum(highest, tl.max(scores, 1))
        powers, shrink = tl.exp(scores - new_highest[:, None]), tl.exp(highest - new_highest)
        values = tl.load(v + head + keys[:, None] * WIDTH)
        sums = tl.dot(powers.to(values.dtype), values, sums * shrink[:, None])
        weight, highest = weight * shrink + tl.sum(powers, 1), new_highest
    tl.store(out + head + rows[:, None] * WIDTH, sums / weight[:, None])


@triton.jit
def sum_under_lock(x, out, lock, BLOCK: tl.constexpr):
    at = tl.arange(0, BLOCK)
    part = tl.load(x + tl.program_id(0) * BLOCK + at)
    while tl.atomic_cas(lock, 0, 1) == 1:
        pass
    if tl.load(lock + 1) == 0:
        tl.atomic_xchg(lock + 1, 1)
    else:
        part += tl.load(out + at)
    tl.store(out + at, part)
    tl.debug_barrier()
    tl.atomic_xchg(lock, 0)


@triton.jit
def shift_in_place(x, by, BLOCK: tl.constexpr):
    at = BLOCK + tl.arange(0, BLOCK)
    scale = tl.sum(tl.load(x + tl.arange(0, BLOCK)))
    tl.store(x + at, tl.load(x + at + by) * scale)
