"""`warpsmith solve`, and the files that it reads and writes."""

import bz2
import gzip
import json
import lzma
import math

import pytest
import torch

from suite_support import run
from warpsmith import InputError
from warpsmith.solving import SE3
from warpsmith.solving.files import FileProblem

VERTICES = "VERTEX_SE2 7 0 0 0\nVERTEX_SE2 8 1 0 0\nVERTEX_SE2 9 2 0 0\n"
# Three edges along a line disagree by 0.3, which they share evenly.
EDGES = "EDGE_SE2 7 8 1 0 0 2 0 0 1 0 1\nEDGE_SE2 8 9 1 0 0 2 0 0 1 0 1\nEDGE_SE2 7 9 2.3 0 0 2 0 0 1 0 1\n"
GRAPH = VERTICES + EDGES
# Turned by a quarter about z, the camera sees (1, 2, -3) at (-2, 1, -4), which is the pixel (-52.5, 26.25).
BUNDLE = "1 1 1\n0 0 -50 25\n" + "\n".join(map(str, [0, 0, math.pi / 2, 0, 0, -1, 100, 0.16, 0, 1, 2, -3])) + "\n"


def saved(tmp_path, content, name="problem.txt"):
    (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
    return tmp_path / name


def solved(*arguments, status=0):
    result = run("solve", *arguments, "--json")
    assert result.exit_code == status, result.output
    return json.loads(result.stdout)


def test_a_graph_is_written_back_with_all_else_as_it_was(tmp_path):
    given = saved(tmp_path, "# a line\n" + GRAPH.replace("1 0 0\n", "1 0 0  # the middle\n") + "FIX 9\n")
    result = solved(given, "-o", tmp_path / "out.g2o.gz", "-o", tmp_path / "plot.png")
    assert (result["initial_cost"], result["cost"], result["converged"]) == (
        pytest.approx(0.09),
        pytest.approx(0.03),
        True,
    )
    text = gzip.decompress((tmp_path / "out.g2o.gz").read_bytes()).decode()
    assert text.startswith("# a line\nVERTEX_SE2 7 ")
    assert text.endswith("  # the middle\nVERTEX_SE2 9 2 0 0\n" + EDGES + "FIX 9\n")
    poses = FileProblem(tmp_path / "out.g2o.gz").variables["VERTEX_SE2"].values
    assert poses[:, 0].tolist() == pytest.approx([-0.2, 0.9, 2])
    assert (tmp_path / "plot.png").read_bytes().startswith(b"\x89PNG")


def test_a_graph_of_edges_alone_starts_from_a_tree(tmp_path):
    assert solved(saved(tmp_path, EDGES), "-o", tmp_path / "out")["cost"] == pytest.approx(0.03)
    assert solved(tmp_path / "out")["initial_cost"] == pytest.approx(0.03)


def test_a_limit_is_no_success_and_loses_nothing(tmp_path):
    result = solved(
        saved(tmp_path, BUNDLE), "--max-iterations", 1, "-o", tmp_path / "out", "-o", tmp_path / "plot.svg", status=3
    )
    assert result["initial_cost"] == pytest.approx((2.5**2 + 1.25**2) / 2)
    assert (result["converged"], result["reason"]) == (False, "it reached the limit of 1 iteration")
    assert solved(tmp_path / "out")["initial_cost"] == pytest.approx(result["cost"], rel=1e-6)


def test_an_output_that_cannot_be_written_is_refused_first(tmp_path):
    given = saved(tmp_path, "not even read")
    assert "can't write" in solved(given, "-o", given / "out", status=2)["error"]
    assert "own format" in solved(given, "-o", tmp_path / "out.json", status=2)["error"]


def test_a_point_in_the_plane_of_its_camera_names_its_line(tmp_path):
    given = saved(tmp_path, BUNDLE.replace("\n", "\n\n", 1).replace("\n-3", "\n1"))
    assert solved(given, status=2)["error"] == f"{given}:3: this observation has a residual that is not finite"


def test_an_edge_in_space_weighs_its_translation_first(tmp_path):
    upper = torch.diag(torch.arange(1.0, 7))[tuple(torch.triu_indices(6, 6))].tolist()
    text = "VERTEX_SE3:QUAT 0 0 0 0 0 0 0 1\nVERTEX_SE3:QUAT 1 1 2 3 0.6 0 0 0.8\nEDGE_SE3:QUAT 0 1 0 0 0 0 0 0 2 "
    (edges,) = FileProblem(saved(tmp_path, text + " ".join(map(str, upper)))).factors
    poses = edges.arguments[0].variables
    assert torch.equal(edges.weights[0], torch.diag(torch.arange(1.0, 7)).double())
    torch.testing.assert_close(edges.residual(*poses.values, edges.arguments[2][0]), SE3.log(poses.values[1]))
    assert poses.fixed.tolist() == [True, False]


SAVED_AS = {
    "windows": lambda text: text.replace("\n", "\r\n").encode("utf-8-sig"),
    "utf-16": lambda text: text.encode("utf-16"),
    "spaced": lambda text: "\n# a title\n" + text.replace(" ", " \t").replace("\n", " # é\n\n"),
    "no last line end": str.strip,
    "gzip": lambda text: gzip.compress(text.encode()),
    "bzip2": lambda text: bz2.compress(text.encode()),
    "xz": lambda text: lzma.compress(text.encode()),
}


@pytest.mark.parametrize("how", SAVED_AS)
@pytest.mark.parametrize("text", [GRAPH, BUNDLE], ids=["g2o", "BAL"])
def test_how_a_file_was_saved_changes_nothing(tmp_path, text, how):
    def contents(given):
        problem = FileProblem(saved(tmp_path, given))
        arguments = [
            getattr(each, "indices", each) if not torch.is_tensor(each) else each
            for each in problem.factors[0].arguments
        ]
        return [each.tolist() for each in (*(x.values for x in problem.variables.values()), *arguments)]

    assert contents(SAVED_AS[how](text)) == contents(text)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("\n# nothing\n", "is empty"),
        (GRAPH[:-5], ":6: EDGE_SE2 takes 11 numbers, and this line has 9"),
        (VERTICES, ":3: the file ends before its first edge"),
        (GRAPH + "\nEDGE_SIM3 7 8\n", ":8: 'EDGE_SIM3' is no record"),
        (GRAPH.replace("8 9", "8 10"), ":5: there is no vertex 10"),
        (GRAPH + "FIX 3\n", ":7: there is no vertex 3"),
        (GRAPH.replace("SE2 9", "SE2 8"), ":3: vertex 8 is listed twice"),
        (GRAPH.replace("2.3", "2,3"), ":6: '2,3' is not a finite number"),
        (GRAPH.replace("2.3", "nan"), ":6: 'nan' is not a finite number"),
        (GRAPH + "EDGE_SE2_XY 7 8 0 0 1 0 1\n", ":7: vertex 8 is a VERTEX_SE2, where EDGE_SE2_XY needs a VERTEX_XY"),
        ("VERTEX_SE3:QUAT 0 0 0 0 0 0 0 0\n", ":1: its quaternion is all zeros"),
        ("1 1 99999999\n0 0 1 1\n", ":2: the file ends after 1 of its 99999999 observations"),
        ("1 1 99999999999\n", ":1: there may be 1 to"),
        (BUNDLE.replace("1 1 1", "1 1 2"), ":3: observation 2 of 2 takes 4 numbers, and this line has 1"),
        (BUNDLE.replace("0 0 -50", "0 1 -50"), ":2: there is no point 1"),
        (BUNDLE[:-3], ":13: the file ends after 11 of the 12 numbers"),
        (BUNDLE + "4\n", ":15: the file goes on"),
        (gzip.compress(BUNDLE.encode(), mtime=0)[:-9], "can't decompress"),
    ],
    ids=lambda value: value if isinstance(value, str) and "\n" not in value else "",
)
def test_a_bad_file_is_refused_with_its_line(tmp_path, content, message):
    with pytest.raises(InputError, match=message):
        FileProblem(saved(tmp_path, content))
