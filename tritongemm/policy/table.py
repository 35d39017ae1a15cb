"""Tuning tables: files of entries, named `GPU.anything.jsonl`, in the user's folder and in `configs/`.

Each tuner appends to a new file of its own, and nothing else is ever written. So tuners need no lock, one that is
killed loses at most its last line, and a damaged file stays as it is.
"""

import os
import re
import warnings
from collections.abc import Iterable, Iterator
from datetime import UTC, datetime
from pathlib import Path
from uuid import uuid4

from tritongemm.policy import menu
from tritongemm.policy.entry import Entry, Task
from tritongemm.policy.target import Target

SHIPPED = menu.PATH.parent
_PRODUCT = re.compile(r'"product": *"([^"]*)"')
_reported: set[Path] = set()


def users_folder() -> Path:
    if folder := os.environ.get("TRITONGEMM_CACHE_DIR"):
        return Path(os.path.expanduser(folder))
    return Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"), "tritongemm")


def gpu_key(arch: str, name: str) -> str:
    """Such as `sm90-nvidia-h200`."""
    return "-".join(re.findall("[a-z0-9]+", f"{arch} {name}".lower()))


class _File:
    """A line is parsed when its product is asked for, so that a large table opens fast.

    Until then it is two strings: a container for each line would set off a full garbage collection.
    """

    def __init__(self, path: Path) -> None:
        self._path, self._lines = path, []
        try:
            self._lines = path.read_text(encoding="utf-8-sig", errors="replace").split("\n")
        except OSError as error:
            _report(path, f"cannot be read ({error.strerror})")
        self._products = [self._product(number, line) for number, line in enumerate(self._lines, start=1)]

    def entries(self, product: str) -> Iterator[Entry]:
        for index in [index for index, each in enumerate(self._products) if each == product]:
            try:
                if entry := Entry.parse(self._lines[index]):
                    yield entry
            except ValueError as error:
                _report(self._path, f"is damaged at line {index + 1} ({error})")

    def _product(self, number: int, line: str) -> str:
        if (found := _PRODUCT.search(line)) and line.rstrip().endswith("}"):
            return found[1]
        if line.strip():
            _report(self._path, f"is damaged at line {number}, which is no whole entry")
        return ""


class Table:
    """The entries of some files."""

    def __init__(self, files: Iterable[Path]) -> None:
        self._files = [_File(path) for path in files]
        self._entries: dict[str, dict[int, Entry]] = {}

    def find(self, task: Task, target: Target) -> Entry | None:
        """Of the entries that serve this M and can run the task, the one that was measured nearest to it."""
        if task.problem.batch_invariant:  # only the policy knows which configs sum in the one order
            return None
        m = task.problem.m
        serving = [entry for entry in self._of(task.name).values() if entry.m_from <= m <= entry.m_to]
        nearest = sorted(serving, key=lambda entry: (abs(entry.m - m), -entry.m))
        return next((entry for entry in nearest if task.allows(entry.config, target)), None)

    def add(self, entry: Entry) -> None:
        self._entries[entry.product] = self._of(entry.product) | {entry.m: entry}

    def _of(self, product: str) -> dict[int, Entry]:
        """By the M at which each was measured. A later line replaces an earlier one."""
        entries = self._entries.get(product) or {each.m: each for file in self._files for each in file.entries(product)}
        if entries:  # a program may ask for any number of products that no file has
            self._entries[product] = entries
        return entries


class Tables:
    """One GPU's tables: the user's over the shipped one."""

    def __init__(self, gpu: str) -> None:
        self.users, self.shipped = (Table(_files(folder, gpu)) for folder in (users_folder(), SHIPPED))

    def find(self, task: Task, target: Target) -> Entry | None:
        return self.users.find(task, target) or self.shipped.find(task, target)


def tables_by_gpu(arch: str) -> dict[str, Tables]:
    """Those of each GPU of an architecture that has any."""
    files = (file for folder in (users_folder(), SHIPPED) for file in _files(folder, f"{arch}-*"))
    return {gpu: Tables(gpu) for gpu in dict.fromkeys(file.name.partition(".")[0] for file in files)}


def new_file(gpu: str) -> Path:
    """A name in the user's folder that no other tuner has, and that sorts after those of earlier ones."""
    return users_folder() / f"{gpu}.{datetime.now(UTC):%Y%m%d-%H%M%S-%f}-{uuid4().hex[:6]}.jsonl"


def append(file: Path, entry: Entry) -> None:
    file.parent.mkdir(parents=True, exist_ok=True)
    with file.open("a", encoding="utf-8") as opened:
        opened.write(entry.line())


def _files(folder: Path, gpu: str) -> list[Path]:
    try:
        return sorted(folder.glob(f"{gpu}.*jsonl"))
    except OSError as error:
        _report(folder, f"cannot be read ({error.strerror})")
        return []


def _report(path: Path, fault: str) -> None:
    if path not in _reported:
        _reported.add(path)
        warnings.warn(
            f"tritongemm's tuning table {path} {fault}. It is left as it is; sound entries still serve.", stacklevel=2
        )
