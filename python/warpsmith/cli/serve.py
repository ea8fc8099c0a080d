"""`warpsmith serve`: the judge over HTTP."""

import contextlib
import os
import secrets
import socket
import tempfile
from typing import Annotated

import typer

from warpsmith import _engine
from warpsmith._engine import InputError, Undecided
from warpsmith.cli import shared
from warpsmith.cli.shared import (
    AnyDeviceName,
    AnyDeviceOption,
    JsonOption,
    RayOption,
    Status,
    StepOption,
    WorkersOption,
)

# Beside those in the queue, so that a refusal or a health check still gets through.
_SPARE_CONNECTIONS = 256


def _save_token(token: str, port: int) -> str:
    """In a new file, which only its owner can read whatever was at that path before."""
    folder = os.path.abspath(_engine.cache_directory())
    path = os.path.join(folder, f"token-{port}")
    try:
        os.makedirs(folder, exist_ok=True)
        with tempfile.NamedTemporaryFile("w", dir=folder, delete=False) as file:
            file.write(token)
        os.replace(file.name, path)
    except OSError as error:
        raise Undecided(f"can't write the token to {path}: {error.strerror}; set WARPSMITH_TOKEN") from error
    return path


@shared.command
def serve(
    host: Annotated[str, typer.Option(help="The address to listen on.")] = "127.0.0.1",
    port: Annotated[int, typer.Option(min=0, max=65535, help="0 takes a free one.")] = 8378,
    token: Annotated[
        str | None,
        typer.Option(envvar="WARPSMITH_TOKEN", help="What clients must send; by default one is made, in a file."),
    ] = None,
    max_queue: Annotated[int, typer.Option(min=1, help="The most requests that wait or run.")] = 64,
    max_request_bytes: Annotated[int, typer.Option(min=1, help="The largest request.")] = 1 << 20,
    timeout: StepOption = 300,
    workers: WorkersOption = None,
    ray: RayOption = None,
    device: AnyDeviceOption = AnyDeviceName.AUTO,
    as_json: JsonOption = False,
) -> Status:
    """Offers the judge over HTTP. Whoever may call it can run code as you."""
    try:
        import uvicorn

        from warpsmith.workers.service import application
    except ModuleNotFoundError as error:
        raise Undecided(f"the service needs {error.name}: pip install 'warpsmith[serve]'") from error
    from warpsmith.workers.judges import Judges
    from warpsmith.workers.pool import open_pool

    if not timeout > 0:
        raise InputError("the timeout must be above zero")
    # A problem file runs in a worker, which inherits this environment.
    os.environ.pop("WARPSMITH_TOKEN", None)
    try:
        listener = socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except OSError as error:
        raise Undecided(f"can't listen on {host}:{port}: {error.strerror}") from error
    with listener, contextlib.closing(open_pool(device.value, workers, ray)) as pool:
        token_file = None
        if not token:
            token = secrets.token_urlsafe(32)
            token_file = _save_token(token, listener.getsockname()[1])
        app = application(Judges(pool), token, max_request_bytes, max_queue, timeout)
        url = f"http://{f'[{host}]' if ':' in host else host}:{listener.getsockname()[1]}"
        lines = [f"{url}/v1/judge is described at {url}/openapi.json"]
        lines += [f"send the token in {token_file} as 'Authorization: Bearer TOKEN'"] if token_file else []
        shared.show_result(as_json, {"url": url, "token_file": token_file}, "\n".join(lines))
        config = uvicorn.Config(
            app,
            log_level="warning",
            lifespan="off",
            ws="none",
            limit_concurrency=max_queue + _SPARE_CONNECTIONS,
            timeout_graceful_shutdown=5,
        )
        uvicorn.Server(config).run([listener])
    return Status.DONE
