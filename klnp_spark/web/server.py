"""Starting the server."""

import ipaddress
import secrets
import socket
from collections.abc import Mapping
from contextlib import closing, suppress

import uvicorn
from threadpoolctl import threadpool_limits

from klnp_spark.errors import InputError
from klnp_spark.store.files import Location
from klnp_spark.store.manifest import Manifest
from klnp_spark.web.access import Access
from klnp_spark.web.app import make_app
from klnp_spark.web.propagation import Propagation
from klnp_spark.web.screen import Screen
from klnp_spark.web.studio import Studio


def serve(
    root: Location,
    manifest: Manifest,
    host: str,
    port: int,
    master: str | None,
    spark_properties: Mapping[str, str],
) -> None:
    """Print the page's address, and serve it until interrupted."""
    with (
        _listen(host, port) as listener,
        closing(Propagation(str(root), master, spark_properties)) as propagation,
        closing(Screen()) as screen,
        threadpool_limits(1, "blas"),  # so that a search leaves a core for the page
        suppress(KeyboardInterrupt),
    ):
        address, port = listener.getsockname()[:2]
        token = token_for(address)
        app = Access(make_app(Studio(root, manifest), propagation, screen), host, token)
        print(f"Labelling {root} at {page_address(host, port, token)} (Ctrl+C stops)", flush=True)
        config = uvicorn.Config(
            app, log_level="warning", lifespan="off", ws="none", timeout_graceful_shutdown=3
        )
        uvicorn.Server(config).run([listener])


def token_for(address: str) -> str | None:
    return None if ipaddress.ip_address(address).is_loopback else secrets.token_urlsafe(24)


def page_address(host: str, port: int, token: str | None) -> str:
    name = socket.gethostname() if host in ("", "0.0.0.0", "::") else host
    query = f"?token={token}" if token else ""
    return f"http://{f'[{name}]' if ':' in name else name}:{port}/{query}"


def _listen(host: str, port: int) -> socket.socket:
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        listener = socket.create_server((host, port), family=family)
    except (OSError, OverflowError) as error:
        raise InputError(
            f"The server cannot listen on {host}, port {port}: {error}. Choose another --host or "
            "--port. Port 0 takes any that is free."
        ) from None
    # Without this, each answer's body waits 40 ms for its head to be acknowledged.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener
