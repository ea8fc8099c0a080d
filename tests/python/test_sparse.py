"""The sparse operators against SciPy and dense PyTorch, on the simulator or else on the GPU."""

import copy

import numpy
import pytest
import scipy.sparse
import torch
from torch.testing import assert_close

from warpsmith import InputError, sparse

DEVICE = torch.device("cuda" if torch.cuda.is_available() else "cpu")


def random_dense(rows, columns, dtype=torch.float32):
    """Mostly zeros, with an empty row and a full one."""
    dense = torch.randn(rows, columns, dtype=dtype) * (torch.rand(rows, columns) < 0.15)
    dense[1], dense[2] = 0, torch.randn(columns)
    return dense.to(DEVICE)


def leaf(*shape, dtype=torch.float32):
    return torch.randn(shape, dtype=dtype, device=DEVICE, requires_grad=True)


def assert_same_with_gradients(ours, theirs, inputs, **tolerances):
    assert_close(ours, theirs, **tolerances)
    seed = torch.randn_like(theirs)
    assert_close(*(torch.autograd.grad(each, inputs, seed) for each in (ours, theirs)), **tolerances)


def learnable(dense):
    """A matrix, the same as a dense tensor, and the values that both depend on."""
    values = dense[dense != 0].requires_grad_()
    return sparse.Matrix(dense.to_sparse()).with_values(values), dense.masked_scatter(dense != 0, values), values


@pytest.mark.filterwarnings("ignore:Sparse .* tensor support is in beta")
def test_every_kind_of_source_gives_the_same_matrix():
    dense = random_dense(8, 6).cpu()
    sources = [dense.to_sparse(), dense.to_sparse_csr(), dense.to_sparse_csc()]
    sources += [
        form(dense.numpy()) for form in (scipy.sparse.csr_array, scipy.sparse.coo_matrix, scipy.sparse.dok_array)
    ]
    for source in sources:
        assert_close(sparse.Matrix(source, device="cpu").to_torch().to_dense(), dense)
    twice = scipy.sparse.coo_array(([2**31 - 1, 2, 5], ([0, 0, 1], [1, 1, 0])), (2, 2))
    assert (sparse.Matrix(twice) @ numpy.array([1.0, 2.0])).tolist() == [2**32 + 2, 5]


@pytest.mark.parametrize(("shape", "dtype"), [((), torch.float64), ((2, 5), torch.float32)])
def test_spmm_and_its_gradients(shape, dtype):
    matrix, dense, values = learnable(random_dense(21, 30, dtype))
    x = leaf(30, *shape, dtype=dtype)
    assert_same_with_gradients(matrix @ x, torch.tensordot(dense, x, 1), (x, values))


def test_a_copy_multiplies_from_the_right_and_under_torch_compile():
    dense = random_dense(6, 5)
    matrix, x = copy.deepcopy(sparse.Matrix(dense.to_sparse())), leaf(3, 6)
    assert_close(torch.compile(lambda x: (x.sin() @ matrix).cos(), backend="eager")(x), (x.sin() @ dense).cos())


def test_one_giant_row_among_empty_ones():
    count = 50000
    matrix = sparse.Matrix(scipy.sparse.csr_array((numpy.ones(count), numpy.arange(count), [0, 0, count, count])))
    assert (matrix @ numpy.arange(count, dtype=float)).tolist() == [0, count * (count - 1) / 2, 0]


def test_a_half_operand_is_summed_in_float32():
    matrix = sparse.Matrix(torch.ones(1, 3000).to_sparse(), device=DEVICE)
    assert_close(
        matrix @ torch.ones(8, 3000, dtype=torch.bfloat16, device=DEVICE).T,
        torch.full((1, 8), 3000.0, device=DEVICE).bfloat16(),
    )


def test_new_values_need_no_new_plan():
    dense = torch.diag_embed(torch.randn(300), 2).to(DEVICE)
    matrix, x = sparse.Matrix(dense.to_sparse()), torch.randn(302, device=DEVICE)
    assert_close(matrix @ x, dense @ x)
    matrix.values.mul_(3)
    assert_close(matrix @ x, 3 * dense @ x)
    with torch.inference_mode():
        assert_close(matrix.with_values(-matrix.values) @ x, -3 * dense @ x)
    (kernel,) = matrix._pattern._kernels.values()
    assert "as they lie" not in kernel.tuned.regions[0].plan


def test_sddmm_and_its_gradients():
    matrix, dense, values = learnable(random_dense(12, 9))
    left, right = leaf(12, 20), leaf(9, 20)
    expected = (dense * (left @ right.T))[dense != 0]
    assert_same_with_gradients(sparse.sddmm(matrix, left, right).values, expected, (left, right, values))


def test_spgemm_and_its_gradients():
    (left, dense_left, left_values), (right, dense_right, right_values) = (
        learnable(random_dense(*shape)) for shape in ((9, 14), (14, 11))
    )
    product = left @ right
    present = (dense_left != 0).float() @ (dense_right != 0).float() > 0
    assert_close(product.to_torch().detach().to_dense(), dense_left @ dense_right)
    assert_same_with_gradients(product.values, (dense_left @ dense_right)[present], (left_values, right_values))


@pytest.mark.parametrize("reduce", ["sum", "mean", "min", "max"])
def test_neighbours_are_reduced_and_ties_share_the_gradient(reduce):
    dense = random_dense(10, 13)
    rows, columns = dense.nonzero().T
    x = (torch.randint(3, (13, 4), device=DEVICE) + 1.0).requires_grad_()
    name = {"min": "amin", "max": "amax"}.get(reduce, reduce)
    expected = x.new_zeros(10, 4).scatter_reduce(0, rows[:, None].expand(-1, 4), x[columns], name, include_self=False)
    assert_same_with_gradients(sparse.aggregate(sparse.Matrix(dense.to_sparse()), x, reduce), expected, x)


def test_work_before_and_after_shares_the_kernel():
    matrix, dense, values = learnable(random_dense(20, 16))
    fused = sparse.fuse(matrix, before=torch.relu, after=lambda y, bias, old: torch.tanh(y + bias) - 0.5 * old)
    x, bias, old = leaf(16, 8), leaf(8), leaf(20, 8)
    result = fused(x, bias, old)
    (kernel,) = matrix._pattern._kernels.values()
    assert len(kernel.tuned.regions) == 1
    assert_same_with_gradients(result, torch.tanh(dense @ x.relu() + bias) - 0.5 * old, (x, bias, old, values))


@pytest.mark.parametrize("shape", [(0, 0), (0, 3), (3, 0), (3, 4)])
def test_a_matrix_with_no_entries(shape):
    matrix = sparse.Matrix(scipy.sparse.csr_array(shape), device=DEVICE)
    x = leaf(shape[1], 2)
    assert_same_with_gradients(matrix @ x, x.new_zeros(shape) @ x, x)
    assert_close(sparse.aggregate(matrix, x, "max"), x.new_zeros(shape[0], 2))
    assert len(sparse.sddmm(matrix, leaf(shape[0], 2), x).values) == 0
    assert (matrix @ matrix.T).shape == (shape[0], shape[0])


@pytest.mark.parametrize("dense", [[[2.0]], [[0.0], [2.0], [0.0]], [[1.0], [2.0]], [[1.0, 0.0, 2.0]]])
def test_one_entry_one_row_or_one_column(dense):
    matrix, dense, values = learnable(torch.tensor(dense, device=DEVICE))
    x = leaf(dense.shape[1], 3)
    assert_same_with_gradients(matrix @ x, dense @ x, (x, values))


def test_bad_operands_are_refused_by_name():
    matrix = sparse.Matrix(random_dense(4, 5).to_sparse())
    x = torch.ones(5, 2, device=DEVICE)
    broken = scipy.sparse.csr_array(numpy.eye(3))
    broken.indices[2] = 7
    for call, message in [
        (lambda: matrix @ x[:4], r"with 5 columns can't be applied to the shape \[4, 2\]"),
        (lambda: matrix @ x.long(), "is torch.int64"),
        (lambda: matrix @ [1.0], "not list"),
        (lambda: matrix @ matrix, "4 x 5 can't be multiplied by one of 4 x 5"),
        (lambda: matrix @ x.to("meta"), "x is on meta"),
        (lambda: matrix.with_values(x), "entries, but values has the shape"),
        (lambda: sparse.sddmm(matrix, x, x), r"left has the shape \[5, 2\], but must have \[4, 2\]"),
        (lambda: sparse.aggregate(matrix, x, "median"), "not 'median'"),
        (lambda: sparse.Matrix(x), "must be sparse"),
        (lambda: sparse.Matrix(scipy.sparse.csr_array(numpy.eye(2) * 1j)), "complex"),
        (lambda: sparse.Matrix(broken), "entry 2 of a sparse matrix is in column 7, but there are 3"),
    ]:
        with pytest.raises(InputError, match=message):
            call()
