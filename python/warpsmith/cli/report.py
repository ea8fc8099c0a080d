"""`warpsmith report`: results as one HTML file."""

import os
from typing import Annotated

import typer

from warpsmith import _engine
from warpsmith.cli import shared
from warpsmith.cli.bench import show_results
from warpsmith.cli.shared import JsonOption, ResultsArgument, Status
from warpsmith.files import write_whole
from warpsmith.suite.records import check_not_among, read_records


@shared.command
def report(
    results: ResultsArgument = None,
    output: Annotated[str, typer.Option("-o", "--output", metavar="FILE", help="The page to write.")] = "report.html",
    runs: Annotated[int, typer.Option(min=1, max=10**9, help="How many of a store's newest runs to show.")] = 100,
    as_json: JsonOption = False,
) -> Status:
    """Writes a page with a roofline plot, speed-ups, gates, search trees and code."""
    check_not_among(output, results or ())
    records = read_records(results or (), runs)
    title = ", ".join(map(os.path.basename, results or ["recent runs"]))
    write_whole(output, _engine.report_html(f"warpsmith: {title}", records))
    show_results(records, as_json, report=output)
    return Status.DONE
