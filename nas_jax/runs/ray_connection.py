"""Joins a Ray cluster, or starts one that nothing outside this machine or this user can reach."""

import contextlib
import logging
import os
import re
import secrets
import signal
import socket
import threading
from collections.abc import Iterator
from typing import Any
from unittest import mock

from nas_jax.errors import InputError
from nas_jax.processes import cores
from nas_jax.runs.pool import Site
from nas_jax.stopping import Terminated

CONNECTING_SECONDS = 5.0
STORE_BYTES = 2**28  # of a local cluster, whose workers read the images where they are


@contextlib.contextmanager
def on_ray(address: str, platform: str | None) -> Iterator[Site]:
    """A connection that the program has made already is used, and left open."""
    if not re.fullmatch(r"local|auto|([\w.-]+|\[[\w:]+\]):\d{1,5}", address):
        raise InputError(f"ray_address={address}: expected local, auto or HOST:PORT")
    with contextlib.ExitStack() as stack:
        try:
            import ray
        except ImportError:
            raise InputError('ray_address needs Ray: install nas_jax with ".[ray]"') from None
        if not ray.is_initialized():
            if address == "local":
                stack.enter_context(_token_of_its_own())
            if address == "local" or _is_only_on_loopback(address):
                stack.enter_context(on_loopback())
            stack.callback(ray.shutdown)
            _connect(address)

        from nas_jax.runs.ray_workers import Cluster

        yield stack.enter_context(contextlib.closing(Cluster(platform)))


@contextlib.contextmanager
def on_loopback() -> Iterator[None]:
    """Nodes that start within it listen on loopback alone, and call no other host.

    Ray has no public switch for the second: with usage reports off, its API server still asks the
    cloud's metadata address where it runs. We need nothing else of that server.
    """
    from ray._private import node, ray_constants

    variables = {ray_constants.ENABLE_RAY_CLUSTERS_ENV_VAR: "0", "RAY_USAGE_STATS_ENABLED": "0"}
    with (
        mock.patch.dict(os.environ, variables),
        mock.patch.object(ray_constants, "ENABLE_RAY_CLUSTER", False),
        mock.patch.object(node.Node, "start_api_server"),
    ):
        yield


@contextlib.contextmanager
def _token_of_its_own() -> Iterator[None]:
    """Whoever can reach a cluster can run code on it, and every user can reach loopback."""
    from ray._private.authentication_test_utils import reset_auth_token_state

    variables = {"RAY_AUTH_MODE": "token", "RAY_AUTH_TOKEN": secrets.token_hex(32)}
    try:
        with mock.patch.dict(os.environ, {} if "RAY_AUTH_MODE" in os.environ else variables):
            reset_auth_token_state()  # Ray reads both only once
            yield
    finally:
        reset_auth_token_state()


def _is_only_on_loopback(address: str) -> bool:
    """Ray takes a loopback address to mean this machine's other one.

    An address where nothing listens is refused, since Ray would try it for many minutes.
    """
    from ray._private import services

    def knock(place: str) -> None:
        host, _, port = place.rpartition(":")
        socket.create_connection((host.strip("[]"), int(port)), CONNECTING_SECONDS).close()

    try:
        given = address
        if address == "auto":
            given = services.get_ray_address_from_environment(address, None)
        knock(given)
    except (OSError, OverflowError) as error:
        raise InputError(f"ray_address={address}: cannot join a cluster: {error}") from None
    try:
        knock(services.canonicalize_bootstrap_address(given) or given)
    except OSError:
        return True
    return False


def _connect(address: str) -> None:
    import ray
    from ray._private import ray_constants

    sizes = {"num_cpus": cores(), "object_store_memory": STORE_BYTES}
    own: dict[str, Any] = sizes if address == "local" else {}
    handler = signal.getsignal(signal.SIGTERM)
    try:
        # Ray's processes import from the present folder, which may be someone else's.
        # Under `uv run`, Ray would also upload that folder.
        no_upload = mock.patch.object(ray_constants, "RAY_ENABLE_UV_RUN_RUNTIME_ENV", False)
        with contextlib.chdir("/"), no_upload:
            ray.init(address, logging_level=logging.ERROR, log_to_driver=False, **own)
    except (OSError, RuntimeError) as error:
        raise InputError(f"ray_address={address}: cannot join a cluster: {error}") from None
    except SystemExit:  # from Ray's own handler of SIGTERM
        raise Terminated from None
    finally:
        if threading.current_thread() is threading.main_thread():
            signal.signal(signal.SIGTERM, handler)  # which Ray has replaced
