"""From what follows `--callback` to a class, and which of its hooks can be honoured."""

import hashlib
import importlib
import importlib.util
import inspect
import sys
from collections.abc import Iterable
from pathlib import Path
from types import ModuleType

from lightning import Callback

from callbacks.energy import IsotypicEnergy
from callbacks.instruments import INSTRUMENTS
from lit_grok.command import describe
from lit_grok.errors import InputError, unknown

NAMED: dict[str, type[Callback]] = {"energy": IsotypicEnergy, **INSTRUMENTS}

# These fire around each optimiser step of a run that trains alone. Replay and packs have no such.
STEP_HOOKS = (
    "on_train_epoch_start",
    "on_train_batch_start",
    "on_before_backward",
    "on_after_backward",
    "on_before_optimizer_step",
    "on_train_batch_end",
    "on_train_epoch_end",
)


def load_callback(spec: str, folder: Path) -> type[Callback]:
    """NAME, FILE.py:Class or module:Class. A file or module is looked for in `folder` first."""
    source, colon, name = spec.rpartition(":")
    if not colon:
        if spec.lower() not in NAMED:
            raise InputError(f"{unknown('callback', spec, NAMED)} (your own is FILE.py:Class)")
        return NAMED[spec.lower()]
    try:
        module = _import(source, folder)
    except (Exception, SystemExit) as error:
        raise InputError(f"callback `{spec}` cannot be loaded: {describe(error)}") from error

    classes = {
        key: value
        for key, value in vars(module).items()
        if isinstance(value, type) and issubclass(value, Callback) and value is not Callback
    }
    if name not in classes:
        raise InputError(f"{source}: {unknown('lightning.Callback', name, classes)}")
    try:
        inspect.signature(classes[name]).bind()
    except TypeError as error:
        raise InputError(f"callback `{spec}` must take no arguments: {error}") from None
    refuse_hooks(classes[name], ["on_before_zero_grad"], "as gradients are replaced, not zeroed")
    return classes[name]


def hooks_used(callback: type[Callback], hooks: Iterable[str]) -> list[str]:
    return [hook for hook in hooks if getattr(callback, hook) is not getattr(Callback, hook)]


def refuse_hooks(callback: type[Callback], hooks: Iterable[str], where: str) -> None:
    if used := hooks_used(callback, hooks):
        raise InputError(
            f"callback `{callback.__name__}` uses {', '.join(used)}, which would never fire "
            f"{where}; on_validation_end fires everywhere"
        )


def _import(source: str, folder: Path) -> ModuleType:
    if source.endswith(".py"):
        return _import_file(folder / Path(source).expanduser())
    stem = folder.joinpath(*source.split("."))
    for path in (stem.with_name(f"{stem.name}.py"), stem / "__init__.py"):
        if path.is_file():
            return _import_file(path)
    return importlib.import_module(source)


def _import_file(path: Path) -> ModuleType:
    """Under a private name, so that a user's callbacks.py or analysis.py never replaces ours."""
    name = "_lit_grok_user_" + hashlib.sha256(bytes(path.resolve())).hexdigest()[:12]
    if name not in sys.modules:
        spec = importlib.util.spec_from_file_location(name, path)
        assert spec is not None and spec.loader is not None
        sys.modules[name] = importlib.util.module_from_spec(spec)
        sys.path.append(str(path.parent))  # last, and only now: for the file's own imports
        try:
            spec.loader.exec_module(sys.modules[name])
        except BaseException:
            del sys.modules[name]
            raise
        finally:
            sys.path.remove(str(path.parent))
    return sys.modules[name]
