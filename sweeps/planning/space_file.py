"""Reads a space's YAML nodes, not its values: they keep their lines, and 1e-3 and 010 stay text."""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import yaml

from lit_grok.config import RunConfig
from lit_grok.errors import InputError, unknown
from lit_grok.runs.answers import OBJECTIVES
from sweeps.planning.axes import Axis, Grid, make_axis
from sweeps.planning.questions import Question, Search, Threshold, check_key, parse_domain

MAX_BYTES = 256 * 1024
QUESTIONS_SETTLE = "0.25"  # a threshold or a search only dates grokking
_TOP = ("about", "grid", "arms", "threshold", "search")

# YAML knows nothing of round brackets, so what it would split within them is hidden from it.
_MARKS, _STAND_INS = ",[]{}:#", "".join(map(chr, range(0xF0000, 0xF0007)))
_HIDE, _SHOW = str.maketrans(_MARKS, _STAND_INS), str.maketrans(_STAND_INS, _MARKS)
_BRACKETED = re.compile(r"\((?:[^()\n]|\((?:[^()\n]|\([^()\n]*+\))*+\))*+\)")


class SpaceFile:
    def __init__(self, path: Path) -> None:
        self.path = path

    def read(self) -> tuple[str, dict[str, Grid], Question | None]:
        top = self._entries(self._root(), "a space", ignore_case=True)
        for key, node in top.items():
            if key not in _TOP:
                hint = unknown("key", key, _TOP)
                if key in RunConfig.model_fields:
                    hint = f"`{key}` belongs under `grid:`, indented"
                raise InputError(f"{self._at(node)}: {hint}")
        if "grid" not in top and "arms" not in top:
            raise InputError(f"{self.path}: a space needs a `grid:` with at least a `group`")
        grid = self._grid(top.get("grid"))
        arms = self._entries(top.get("arms"), "`arms`", ignore_case=False)
        about = _text(top["about"]).strip() if isinstance(top.get("about"), yaml.ScalarNode) else ""
        grids = {arm: grid | self._grid(node) for arm, node in arms.items()} or {"": grid}
        if not (question := self._question(top)):
            return about, grids, None
        origin = self._at(top.get("threshold") or top["search"])
        for own in grids.values():
            own.setdefault("settle", Axis((QUESTIONS_SETTLE,), origin, self.path.parent))
            for key, values in question.samples.items():
                if key in own:
                    raise InputError(
                        f"{own[key].origin}: `{key}` is searched, so leave it out here"
                    )
                own[key] = Axis((str(values[0]),), origin, self.path.parent)
        return about, grids, question

    def _question(self, top: dict[str, yaml.Node]) -> Question | None:
        if "threshold" in top and "search" in top:
            raise InputError(f"{self._at(top['search'])}: give `threshold` or `search`, not both")
        if node := top.get("threshold"):
            block = self._block(node, "threshold", ("key", "between", "to_within"))
            key, step = (self._one(name, block[name]) for name in ("key", "to_within"))
            between = self._texts("between", block["between"])
            with _located(self._at(node)):
                return Threshold.parse(key, between, step)
        if node := top.get("search"):
            block = self._block(node, "search", ("trials", "over"), (*OBJECTIVES.values(),))
            goals = {v: self._one(v, block[v]) for v in OBJECTIVES.values() if v in block}
            trials, over = self._one("trials", block["trials"]), {}
            for key, axis in self._grid(block["over"]).items():
                with _located(axis.origin):
                    check_key(key)
                    over[key] = parse_domain(key, axis.values)
            with _located(self._at(node)):
                return Search.parse(goals, trials, over)
        return None

    def _block(
        self, node: yaml.Node, name: str, needed: Sequence[str], optional: Sequence[str] = ()
    ) -> dict[str, yaml.Node]:
        entries = self._entries(node, f"`{name}`", ignore_case=True)
        block = {key.replace("imize", "imise"): value for key, value in entries.items()}
        for key in block.keys() - {*needed, *optional}:
            raise InputError(f"{self._at(block[key])}: {unknown('key', key, [*needed, *optional])}")
        if missing := [key for key in needed if key not in block]:
            raise InputError(f"{self._at(node)}: `{name}` needs `{missing[0]}`")
        return block

    def _root(self) -> yaml.Node | None:
        if self.path.stat().st_size > MAX_BYTES:
            raise InputError(f"{self.path} is larger than a space's limit of {MAX_BYTES:,} bytes")
        try:
            data = self.path.read_bytes()
            text = yaml.reader.Reader(data).buffer.removesuffix("\0")
            hidden = _BRACKETED.sub(lambda found: found[0].translate(_HIDE), text)
            return yaml.compose(hidden, yaml.SafeLoader)
        except yaml.MarkedYAMLError as error:
            line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
            hint = ""
            if b"\t" in data or "\N{NO-BREAK SPACE}".encode() in data:
                hint = "; replace its tabs and no-break spaces with plain spaces"
            if "alias" in f"{error.context} {error.problem}":
                hint = "; no value may start with *, so write ./*.csv for *.csv"
            raise InputError(f"{self.path}{line}: not valid YAML: {error.problem}{hint}") from None
        except yaml.YAMLError:
            raise InputError(f"{self.path} is not UTF-8 text; save it as UTF-8") from None
        except RecursionError:
            raise InputError(f"{self.path} nests too deeply to be a space") from None
        except OSError as error:
            raise InputError(f"{self.path}: {error.strerror}") from None

    def _grid(self, node: yaml.Node | None) -> Grid:
        entries = self._entries(node, "a grid or an arm", ignore_case=True)
        return {
            key: make_axis(key, self._texts(key, value), self._at(value), self.path.parent)
            for key, value in entries.items()
        }

    def _texts(self, key: str, node: yaml.Node) -> list[str]:
        items = node.value if isinstance(node, yaml.SequenceNode) else [node]
        if not all(isinstance(item, yaml.ScalarNode) for item in items):
            raise InputError(f"{self._at(node)}: `{key}` takes a value or a list of values")
        return [_text(item) for item in items]

    def _one(self, key: str, node: yaml.Node) -> str:
        if not isinstance(node, yaml.ScalarNode):
            raise InputError(f"{self._at(node)}: `{key}` takes one value")
        return _text(node)

    def _entries(
        self, node: yaml.Node | None, what: str, ignore_case: bool
    ) -> dict[str, yaml.Node]:
        if node is None or node.tag.endswith(":null"):
            return {}
        if not isinstance(node, yaml.MappingNode):
            raise InputError(f"{self._at(node)}: {what} is made of `key: value` lines")
        entries = {}
        for key_node, value in node.value:
            if not isinstance(key_node, yaml.ScalarNode):
                raise InputError(f"{self._at(key_node)}: a key is one word")
            key = _text(key_node).lower() if ignore_case else _text(key_node)
            if key in entries:
                raise InputError(f"{self._at(key_node)}: `{key}` is given twice; keep one")
            entries[key] = value
        return entries

    def _at(self, node: yaml.Node) -> str:
        return f"{self.path}, line {node.start_mark.line + 1}"


@contextmanager
def _located(origin: str) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise InputError(f"{origin}: {error}") from None


def _text(node: yaml.Node) -> str:
    return node.value.translate(_SHOW)
