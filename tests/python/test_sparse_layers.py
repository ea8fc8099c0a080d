"""The graph layers against PyTorch Geometric's, with its weights."""

import pytest
import torch
from torch.testing import assert_close

from warpsmith import InputError, sparse

if not hasattr(torch.jit, "script"):
    pytest.skip("PyTorch Geometric needs torch.jit.script, which this PyTorch lacks", allow_module_level=True)
geometric = pytest.importorskip("torch_geometric.nn")

DEVICE = torch.device("cuda" if torch.cuda.is_available() else "cpu")


def random_edges(sources=14, targets=14):
    """With repeated edges, loops, a hub and a node that hears nothing."""
    edges = torch.stack([torch.randint(sources, (50,)), torch.randint(1, targets, (50,))])
    edges[1, :15], edges[:, 15], edges[:, 16] = 2, 3, edges[:, 17]
    return edges.to(DEVICE)


def leaf(*shape):
    return torch.randn(shape, device=DEVICE, requires_grad=True)


def assert_same_layer(name, arguments, options, x, *graph):
    theirs, ours = (getattr(module, name)(*arguments, **options).to(DEVICE) for module in (geometric, sparse.nn))
    theirs(x, *graph)
    for parameter in theirs.parameters():
        torch.nn.init.normal_(parameter, std=0.5)
    ours.load_state_dict(theirs.state_dict())
    inputs = [each for each in (*(x if isinstance(x, tuple) else [x]), *graph) if each.requires_grad]
    found = []
    for layer in (ours, theirs):
        out = layer(x, *graph)
        parameters = [parameter for _, parameter in sorted(layer.named_parameters())]
        found.append((out, torch.autograd.grad(out.sin().sum(), inputs + parameters, materialize_grads=True)))
    assert_close(*found, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize(("channels", "options"), [((6, 4), {}), ((-1, 9), {"normalize": False, "bias": False})])
def test_gcn(channels, options):
    assert_same_layer("GCNConv", channels, options, leaf(14, 6), random_edges())


def test_gcn_with_weights_that_learn():
    # Of two loops at one node, PyTorch Geometric gives a gradient also to the one whose weight it drops.
    edges = random_edges().unique(dim=1)
    weights = torch.rand(edges.shape[1], device=DEVICE, requires_grad=True)
    assert_same_layer("GCNConv", (3, 4), {"improved": True}, leaf(14, 3), edges, weights)


def test_gatv2():
    assert_same_layer("GATv2Conv", (6, 8), {"heads": 3, "residual": True}, leaf(14, 6), random_edges())


def test_gatv2_between_two_kinds_of_node():
    options = {"concat": False, "add_self_loops": False, "negative_slope": 0.3}
    assert_same_layer("GATv2Conv", ((5, 6), 3), options, (leaf(9, 5), leaf(14, 6)), random_edges(9))


def test_transformer():
    assert_same_layer("TransformerConv", (6, 4), {"heads": 2, "beta": True}, leaf(14, 6), random_edges())


@pytest.mark.parametrize("name", ["GATv2Conv", "TransformerConv"])
def test_features_of_edges(name):
    assert_same_layer(name, (6, 4), {"heads": 2, "edge_dim": 3}, leaf(14, 6), random_edges(), leaf(50, 3))


def test_dropout_drops_its_share_and_the_backward_pass_drops_the_same():
    layer = sparse.nn.TransformerConv(1, 1, heads=4, dropout=0.25, root_weight=False).to(DEVICE)
    torch.nn.init.zeros_(layer.lin_value.weight)
    torch.nn.init.ones_(layer.lin_value.bias)
    nodes = torch.arange(500, device=DEVICE)
    x, edges = leaf(500, 1), torch.stack([nodes.flip(0), nodes])
    out = layer(x, edges)
    assert_close(out.unique(), out.new_tensor([0, 4 / 3]))
    assert 0.21 < (out == 0).float().mean() < 0.29
    assert not torch.equal(out, layer(x, edges))
    out.sum().backward()
    assert_close(layer.lin_value.bias.grad, out.sum(0))


def test_edges_that_change_in_place_are_seen():
    layer, x = sparse.nn.GCNConv(2, 2, normalize=False).to(DEVICE), leaf(3, 2)
    edges = torch.tensor([[0, 1], [1, 2]], device=DEVICE)
    layer(x, edges)
    edges[0, 0] = 2
    assert_close(layer(x, edges)[1], layer.lin(x)[2])


def test_bad_graphs_are_refused_by_name():
    layer, x, edges = sparse.nn.GATv2Conv(2, 2).to(DEVICE), leaf(3, 2), torch.tensor([[0, 3], [1, 2]], device=DEVICE)
    for call, message in [
        (lambda: layer(x, edges), "edge 1 starts at node 3, but there are 3 nodes"),
        (lambda: layer(x, edges.float()), r"integers in the shape \[2, edges\]"),
        (lambda: layer(x[0], edges), "a row of features for each node"),
        (lambda: layer(x, edges % 3, x[:2]), "takes edge_attr if it was made with edge_dim"),
    ]:
        with pytest.raises(InputError, match=message):
            call()
