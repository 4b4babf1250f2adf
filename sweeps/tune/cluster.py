"""Starts a private Ray on this machine, or joins a cluster and checks that it can do the work."""

import ipaddress
import logging
import os
import secrets
import shlex
import socket
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import chdir, contextmanager
from functools import cache
from pathlib import Path
from typing import Any
from unittest import mock

import psutil

from lit_grok.errors import InputError, RunError
from sweeps.planning.cards import Card, showing_only
from sweeps.tune.janitor import cleared_afterwards

# Ray puts the driver's working folder first on its workers' sys.path. It is therefore started
# from the folder that holds our packages, and never from one with a user's own callbacks.py.
_PACKAGES = Path(__file__).resolve().parents[2]
_LONGEST_TEMP_PATH = 43  # Ray's Unix sockets lie inside it
_ON_WINDOWS = os.name == "nt"  # where Ray uses neither those nor a shell

_QUIET = {
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_USAGE_STATS_REPORT_URL": "http://127.0.0.1:9/",
    "RAY_CHDIR_TO_TRIAL_DIR": "0",
    "RAY_AIR_NEW_OUTPUT": "0",  # the newer output prints a banner at any verbosity
    "RAY_DISABLE_FAILURE_SIGNAL_HANDLER": "1",  # it takes SIGTERM for a crash, and aborts
    "RAY_DEDUP_LOGS": "0",
    "TUNE_DISABLE_AUTO_CALLBACK_LOGGERS": "1",  # or TensorBoard shows a second set of runs
    "TUNE_DISABLE_SIGINT_HANDLER": "1",  # Tune's own would end with status 0
    "TUNE_GLOBAL_CHECKPOINT_S": "86400",  # the run folders are the record, not Tune's state
}
# Despite its name, this keeps Ray on loopback on Linux too.
_LOOPBACK = {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}


def private_environment() -> dict[str, str]:
    """For a Ray that listens on loopback only, and that other users of the machine cannot join."""
    own = {"RAY_AUTH_MODE": "token", "RAY_AUTH_TOKEN": secrets.token_hex(32)}
    # Tune's actors do not take the workers that Ray would start ahead.
    lean = {"RAY_prestart_worker_first_driver": "0", "RAY_enable_worker_prestart": "0"}
    # On a shared node, Ray would kill our workers for the memory that other people use.
    return _QUIET | _LOOPBACK | own | lean | {"RAY_memory_monitor_refresh_ms": "0"}


@cache
def prepare_for_ray(address: str | None) -> None:
    """Ray reads its settings on import, so this has to come before anything imports it."""
    if "ray" in sys.modules:
        raise RunError("Ray was imported too early to be given its settings, and was not started")
    loopback = _LOOPBACK if address and _is_loopback(address) else {}
    os.environ.update(_QUIET | loopback if address else private_environment())


@contextmanager
def local_ray(cores: int, cards: tuple[Card, ...] = ()) -> Iterator[Path]:
    """Yields a scratch folder. It sees only the GPUs that are given."""
    prepare_for_ray(None)
    os.environ.update(showing_only(cards))
    from ray._private.node import Node

    sample = f"{tempfile.gettempdir()}/grok-12345678"
    suits = _ON_WINDOWS or (len(sample) <= _LONGEST_TEMP_PATH and shlex.quote(sample) == sample)
    scratch = tempfile.mkdtemp(prefix="grok-", dir=None if suits else "/tmp")
    with (
        cleared_afterwards(scratch),
        # The API server starts even without the dashboard, and asks cloud metadata addresses
        # which provider it is on. Tune does not need it.
        mock.patch.object(Node, "start_api_server"),
        # Ray would send SIGTERM first, and wait a second for each server that blocks it.
        mock.patch.object(Node, "kill_all_processes", _ungraceful(Node.kill_all_processes)),
        mock.patch.object(sys, "executable", _plain_python(Path(scratch))),
        _connected(
            address="local",
            num_cpus=cores,
            num_gpus=len(cards),
            include_dashboard=False,
            object_store_memory=200 * 2**20,
            _temp_dir=scratch,
        ),
    ):
        yield Path(scratch)


@contextmanager
def joined_ray(address: str, out: Path) -> Iterator[Path]:
    """Yields a scratch folder inside `out`, which every node must see."""
    prepare_for_ray(address)
    with _connected(address=address):
        out.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(
            prefix=".tune-", dir=out, ignore_cleanup_errors=True
        ) as scratch:
            yield Path(scratch)


def death_watch() -> Callable[[], bool]:
    """Tells whether one of a local Ray's servers has died, after which Tune would wait for ever."""
    children = psutil.Process().children()
    servers = [c for c in children if Path(c.name()).stem in ("raylet", "gcs_server")]

    def has_died() -> bool:
        try:
            return any(server.status() == psutil.STATUS_ZOMBIE for server in servers)
        except psutil.NoSuchProcess:
            return True

    return has_died


def check_address(address: str) -> None:
    """Ray would try an address where nothing listens for many minutes."""
    if address == "auto":
        return
    host, _, port = address.rpartition(":")
    if not (host and port.isdecimal() and int(port) < 2**16) or "://" in host:
        raise InputError(f"--address {address}: write the head node's HOST:PORT, or `auto`")
    try:
        socket.create_connection((host.strip("[]"), int(port)), timeout=5).close()
    except OSError as error:
        raise InputError(f"--address {address}: no Ray cluster answers there ({error})") from None


def _ungraceful(kill: Callable[..., None]) -> Callable[..., None]:
    return lambda node, **options: kill(node, **options | {"allow_graceful": False})


def _plain_python(scratch: Path) -> str:
    """Ray hands Python's path to a shell unquoted, and with a space in it no worker would start."""
    if _ON_WINDOWS or shlex.quote(sys.executable) == sys.executable:
        return sys.executable
    (scratch / "python").symlink_to(sys.prefix)
    return str(scratch / "python" / os.path.relpath(sys.executable, sys.prefix))


def _is_loopback(address: str) -> bool:
    host = address.rpartition(":")[0].strip("[]")
    try:
        return host == "localhost" or ipaddress.ip_address(host).is_loopback
    except ValueError:
        return False


@contextmanager
def _connected(**options: Any) -> Iterator[None]:
    import ray

    try:
        # Ray's SIGTERM handler raises in the middle of its own start, which may swallow it.
        with chdir(_PACKAGES), mock.patch("ray._private.utils.set_sigterm_handler"):
            try:
                ray.init(logging_level=logging.CRITICAL, **options)
            except (ConnectionError, ray.exceptions.AuthenticationError) as error:
                if options["address"] == "local":
                    raise
                cause = str(error).partition("\n")[0]
                raise InputError(
                    f"--address {options['address']}: cannot join the cluster; check the address, "
                    f"RAY_AUTH_MODE and the token ({cause})"
                ) from None
        yield
    finally:
        ray.shutdown()
