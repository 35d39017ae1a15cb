"""Why a problem gets its config."""

from dataclasses import dataclass

from tritongemm.policy.choice import choose
from tritongemm.policy.config import Config
from tritongemm.policy.problem import Fusion, Problem
from tritongemm.policy.target import Target


@dataclass(frozen=True)
class Explanation:
    problem: Problem
    config: Config

    def __str__(self) -> str:
        return f"{self.problem}\nconfig: {self.config}"


def explain(problem: Problem, target: Target) -> Explanation:
    return Explanation(problem, choose(problem, Fusion(), target))
