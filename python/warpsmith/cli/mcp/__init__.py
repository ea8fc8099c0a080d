"""`warpsmith mcp`: the commands as tools for a coding agent."""

import sys

from warpsmith._engine import Undecided
from warpsmith.cli import shared
from warpsmith.cli.shared import Status


@shared.command
def mcp() -> Status:
    """Serves explain, optimize, check, judge, profile, skills, ask and tell over MCP, on standard input and output."""
    try:
        from warpsmith.cli.mcp.server import server
    except ImportError as error:
        raise Undecided(f"this needs the MCP SDK, version 2: pip install 'warpsmith[mcp]' ({error})") from error
    # The SDK takes standard output for itself, and sends whatever else is printed to standard error.
    sys.stdout = sys.__stdout__
    server.run("stdio")
    return Status.DONE
