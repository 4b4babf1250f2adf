"""Which code, on which hardware, produced a number."""

import json
import platform
import subprocess
from functools import cache
from importlib import metadata
from pathlib import Path

from pydantic import BaseModel

import lit_grok

_ROOT = Path(lit_grok.__file__).resolve().parents[1]
_PACKAGES = (
    "lightning", "numba", "numpy", "ray", "scipy", "tensorboard", "torch", "torchmetrics", "triton",
)  # fmt: skip


class Provenance(BaseModel):
    """`commit` is lit-grok's own. It is None, as is `dirty`, where it is not known."""

    version: str
    commit: str | None = None
    dirty: bool | None = None
    packages: dict[str, str] = {}

    @property
    def revision(self) -> str:
        """The commit, marked if the tree was dirty; the version where there is no commit."""
        if self.commit is None:
            return f"v{self.version}"
        return f"{self.commit}-dirty" if self.dirty else self.commit


@cache
def provenance() -> Provenance:
    commit, dirty = _commit_of_checkout() if (_ROOT / ".git").exists() else _commit_from_pip()
    packages = {
        name: found.version for name in _PACKAGES for found in metadata.distributions(name=name)
    }
    return Provenance(version=lit_grok.__version__, commit=commit, dirty=dirty, packages=packages)


@cache
def cpu_name() -> str:
    """The processor and its widest vectors, which together decide a run's bits."""
    import torch  # here, since planning a sweep reads manifests and needs neither
    from llvmlite.binding import get_host_cpu_name

    capabilities: dict[str, str] = getattr(torch.cpu, "get_capabilities", dict)()  # torch 2.11
    brand = capabilities.get("cpu_name") or platform.machine()
    vectors = torch.backends.cpu.get_cpu_capability()
    return f"cpu: {brand} ({get_host_cpu_name()}, {vectors})"


def _commit_of_checkout() -> tuple[str | None, bool | None]:
    def git(*arguments: str) -> str:
        command = ["git", "--no-optional-locks", f"--git-dir={_ROOT / '.git'}", *arguments]
        return subprocess.run(command, cwd=_ROOT, capture_output=True, text=True, check=True).stdout

    try:
        # A copy of the packages inside someone else's repository must not take its commit.
        if 'name = "lit-grok"' not in git("show", "HEAD:pyproject.toml"):
            return None, None
        changes = git("status", "--porcelain", "--untracked-files=no")
        return git("rev-parse", "HEAD").strip(), bool(changes)
    except (OSError, subprocess.CalledProcessError):
        return None, None


def _commit_from_pip() -> tuple[str | None, bool | None]:
    for installed in metadata.distributions(name="lit-grok", path=[str(_ROOT)]):
        origin = json.loads(installed.read_text("direct_url.json") or "{}")
        if "vcs_info" in origin:
            return origin["vcs_info"]["commit_id"], False
    return None, None
