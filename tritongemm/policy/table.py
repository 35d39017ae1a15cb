"""Tuning tables: files of entries, named `GPU.anything.jsonl`, in the user's folder and in `configs/`.

Each tuner appends to a new file of its own, and nothing else is ever written. So tuners need no lock, one that is
killed loses at most its last line, and a damaged file stays as it is.
"""

import os
import re
import warnings
from collections import defaultdict
from collections.abc import Iterable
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


class Table:
    """The entries of some files. A line is parsed when its product is first asked for, so a large table opens fast."""

    def __init__(self, files: Iterable[Path]) -> None:
        self._lines: dict[str, list[tuple[Path, int, str]]] = defaultdict(list)
        self._entries: dict[str, dict[int, Entry]] = {}
        for file in files:
            self._index(file)

    def find(self, task: Task, target: Target) -> Entry | None:
        """Of the entries that serve this M and can run the task, the one that was measured nearest to it."""
        if task.problem.batch_invariant:  # only the policy knows which configs sum in the one order
            return None
        m = task.problem.m
        serving = [entry for entry in self._of(task.name).values() if entry.m_from <= m <= entry.m_to]
        nearest = sorted(serving, key=lambda entry: (abs(entry.m - m), -entry.m))
        return next((entry for entry in nearest if task.allows(entry.config, target)), None)

    def add(self, entry: Entry) -> None:
        self._of(entry.product)[entry.m] = entry

    def _index(self, file: Path) -> None:
        try:
            lines = file.read_text(encoding="utf-8-sig", errors="replace").split("\n")
        except OSError as error:
            _report(file, f"cannot be read ({error.strerror})")
            return
        for number, line in enumerate(lines, start=1):
            if (found := _PRODUCT.search(line)) and line.rstrip().endswith("}"):
                self._lines[found[1]].append((file, number, line))
            elif line.strip():
                _report(file, f"is damaged at line {number}, which is no whole entry")

    def _of(self, product: str) -> dict[int, Entry]:
        """By the M at which each was measured. A later line replaces an earlier one."""
        if product not in self._entries:
            entries = {}
            for file, number, line in self._lines.get(product, ()):
                try:
                    if entry := Entry.parse(line):
                        entries[entry.m] = entry
                except ValueError as error:
                    _report(file, f"is damaged at line {number} ({error})")
            self._entries[product] = entries
        return self._entries[product]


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
