"""Starts a private Ray on this machine, or joins a cluster, and keeps SIGTERM away from both.

SLURM and systemd send SIGTERM to a job's every process. If Ray's servers ended then, its library
would end the command too, with status 1, before Python had heard of the signal. So they are
started with the signal blocked, and are killed outright at the end.
"""

import ipaddress
import logging
import os
import secrets
import shlex
import signal
import socket
import sys
import tempfile
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import chdir, contextmanager
from functools import cache
from pathlib import Path
from typing import Any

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
    """The settings of a Ray that listens on loopback only, and that other users cannot join."""
    own = {"RAY_AUTH_MODE": "token", "RAY_AUTH_TOKEN": secrets.token_hex(32)}
    # Tune's actors do not take the workers that Ray would start ahead.
    lean = {"RAY_prestart_worker_first_driver": "0", "RAY_enable_worker_prestart": "0"}
    # On a shared node, Ray would kill our workers for the memory that other people use.
    return _QUIET | _LOOPBACK | own | lean | {"RAY_memory_monitor_refresh_ms": "0"}


@cache
def prepare_for_ray(address: str | None) -> None:
    """Put Ray's settings in the environment. It reads them on import, so this comes first."""
    if "ray" in sys.modules:
        raise RunError("Ray was imported too early to be given its settings, and was not started")
    loopback = _LOOPBACK if address and _is_loopback(address) else {}
    os.environ.update(_QUIET | loopback if address else private_environment())


@contextmanager
def local_ray(cores: int, cards: tuple[Card, ...] = ()) -> Iterator[Path]:
    """Run a private Ray that sees only the given GPUs, and yield a scratch folder."""
    prepare_for_ray(None)
    os.environ.update(showing_only(cards))
    _tame_node()
    sample = f"{tempfile.gettempdir()}/grok-12345678"
    suits = _ON_WINDOWS or (len(sample) <= _LONGEST_TEMP_PATH and shlex.quote(sample) == sample)
    scratch = tempfile.mkdtemp(prefix="grok-", dir=None if suits else "/tmp")
    with (
        cleared_afterwards(scratch),
        _plain_python(Path(scratch)),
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
    """Join a cluster, and yield a scratch folder inside `out`, which every node must see."""
    prepare_for_ray(address)
    with _connected(address=address):
        out.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(
            prefix=".tune-", dir=out, ignore_cleanup_errors=True
        ) as scratch:
            yield Path(scratch)


def death_watch() -> Callable[[], bool]:
    """A check of whether a local Ray's server has died, after which Tune would wait for ever."""
    children = psutil.Process().children()
    servers = [c for c in children if Path(c.name()).stem in ("raylet", "gcs_server")]

    def has_died() -> bool:
        try:
            return any(server.status() == psutil.STATUS_ZOMBIE for server in servers)
        except psutil.NoSuchProcess:
            return True

    return has_died


def check_address(address: str) -> None:
    """Refuse an address where nothing listens, which Ray would try for many minutes."""
    if address == "auto":
        return
    host, _, port = address.rpartition(":")
    if not (host and port.isdecimal() and int(port) < 2**16) or "://" in host:
        raise InputError(f"--address {address}: write the head node's HOST:PORT, or `auto`")
    try:
        socket.create_connection((host.strip("[]"), int(port)), timeout=5).close()
    except OSError as error:
        raise InputError(f"--address {address}: no Ray cluster answers there ({error})") from None


@contextmanager
def sigterm_heard() -> Iterator[None]:
    """Unblock SIGTERM in a worker's thread, so that a user's code can end a process it starts."""
    was_blocked = _block_sigterm(False)
    try:
        yield
    finally:
        _block_sigterm(was_blocked)


def _block_sigterm(is_blocked: bool) -> bool:
    """Set it for this thread and all that the thread starts, and return what it was before."""
    if _ON_WINDOWS:
        return False
    how = signal.SIG_BLOCK if is_blocked else signal.SIG_UNBLOCK
    return signal.SIGTERM in signal.pthread_sigmask(how, [signal.SIGTERM])


@cache
def _tame_node() -> None:
    """Replace two private methods of Ray. If either has been renamed, Ray is never started."""
    from ray._private.node import Node

    _, kill = Node.start_api_server, Node.kill_all_processes
    replacements = {
        # The API server starts even without the dashboard, and asks cloud metadata addresses
        # which provider it is on. Tune does not need it.
        "start_api_server": lambda *_, **__: None,
        # Ray would send SIGTERM first, and wait a second for each server that blocks it.
        "kill_all_processes": lambda node, **how: kill(node, **how | {"allow_graceful": False}),
    }
    for name, method in replacements.items():
        setattr(Node, name, method)


@contextmanager
def _plain_python(scratch: Path) -> Iterator[None]:
    """Give Python a path that needs no quotes, since Ray hands it to a shell without any."""
    real = sys.executable
    if not _ON_WINDOWS and shlex.quote(real) != real:
        (scratch / "python").symlink_to(sys.prefix)
        sys.executable = str(scratch / "python" / os.path.relpath(real, sys.prefix))
    try:
        yield
    finally:
        sys.executable = real


def _is_loopback(address: str) -> bool:
    host = address.rpartition(":")[0].strip("[]")
    try:
        return host == "localhost" or ipaddress.ip_address(host).is_loopback
    except ValueError:
        return False


@contextmanager
def _connected(**options: Any) -> Iterator[None]:
    """Connect from a thread of Ray's own, which blocks SIGTERM and outlives the servers.

    In the main thread, Ray would install a handler that raises in the middle of its own start.
    """
    import ray

    with ThreadPoolExecutor(1, "ray", _block_sigterm, (True,)) as thread:
        try:
            with chdir(_PACKAGES):
                error = thread.submit(
                    ray.init, logging_level=logging.CRITICAL, **options
                ).exception()
            is_refusal = isinstance(error, ConnectionError | ray.exceptions.AuthenticationError)
            if is_refusal and options["address"] != "local":
                cause = str(error).partition("\n")[0]
                raise InputError(
                    f"--address {options['address']}: cannot join the cluster; check the address, "
                    f"RAY_AUTH_MODE and the token ({cause})"
                )
            if error:
                raise error
            yield
        finally:
            thread.submit(ray.shutdown).result()
