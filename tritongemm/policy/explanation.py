"""Why a problem gets its config."""

from dataclasses import dataclass

from tritongemm.policy.candidates import Candidate
from tritongemm.policy.choice import choose, shortlist
from tritongemm.policy.config import Config
from tritongemm.policy.copies import copies_of, workspace_bytes
from tritongemm.policy.entry import Entry
from tritongemm.policy.footprint import kernel_name
from tritongemm.policy.problem import Fusion, Problem
from tritongemm.policy.target import Target
from tritongemm.policy.units import units_of

_BOUNDS = {
    "tensor_cores": "the tensor cores",
    "memory": "memory bandwidth",
    "loads": "the rate at which one SM loads its operands",
    "stores": "the epilogue's stores",
    "ends": "the latency of starting and ending",
    "repacking": "repacking the operands",
    "adding_parts": "adding split-K's parts",
}


@dataclass(frozen=True)
class Explanation:
    problem: Problem
    target: Target
    config: Config
    ranked: tuple[Candidate, ...]  # fastest first; empty where a rule or a table chose
    entry: Entry | None = None

    def __str__(self) -> str:
        rows = {
            "problem": f"{self.problem} on {self.target.arch}, {self.target.sms} SMs",
            "kernel": kernel_name(self.config, self.problem),
            "config": str(self.config),
            "why": self._why(),
            "waves": self._waves(),
            "bound by": self._bound(),
            "memory": self._memory(),
        }
        return "\n".join(f"{name:<10}{text}" for name, text in rows.items())

    def _why(self) -> str:
        if entry := self.entry:
            return (
                f"a tuning table has it for M from {entry.m_from} to {entry.m_to}: at M = {entry.m} it took "
                f"{entry.us:.1f} us, and torch {entry.torch_us:.1f} ({entry.measured})"
            )
        if self.config.schedule == "stacked":
            return "each matrix is smaller than a tile, so a program takes a stack of them"
        if not self.ranked:
            return "the largest portable tile that fills the GPU, by rule: no cost model applies here"
        why = f"the fastest on the cost model's short list, at {self.ranked[0].times.total:.1f} us"
        return why + "".join(f"; next is {each.config}, at {each.times.total:.1f} us" for each in self.ranked[1:2])

    def _waves(self) -> str:
        units = units_of(self.config, self.problem, self.target)
        split = f", {units.split} of them in {units.parts} parts" if units.split else ""
        return f"{units.count / self.target.sms:.2f} ({units.whole + units.split} tiles{split})"

    def _bound(self) -> str:
        if self.ranked:
            times = self.ranked[0].times._asdict()
            return _BOUNDS[max(_BOUNDS, key=lambda name: times[name])]
        memory_us = self.problem.bytes / self.target.bytes_per_us
        return _BOUNDS["memory" if memory_us > self.problem.flops / self.target.flops_per_us else "tensor_cores"]

    def _memory(self) -> str:
        copies = zip("AB", copies_of(self.config, self.problem), strict=True)
        extras = [f"a copy of {name} ({copy.bytes:,} bytes)" for name, copy in copies if copy]
        if workspace := workspace_bytes(self.config, self.problem, self.target):
            extras.append(f"a split-K workspace ({workspace:,} bytes)")
        return ", ".join(("the output", *extras))


def explain(problem: Problem, target: Target, entry: Entry | None = None) -> Explanation:
    if entry:
        return Explanation(problem, target, entry.config, (), entry)
    return Explanation(problem, target, choose(problem, Fusion(), target), tuple(shortlist(problem, Fusion(), target)))
