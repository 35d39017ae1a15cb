"""From a problem to a config. Pure Python: it imports neither torch nor Triton, and needs no GPU."""

from tritongemm.policy.config import Config, ConfigError
from tritongemm.policy.problem import Problem
from tritongemm.policy.target import Target, target_named

__all__ = ["Config", "ConfigError", "Problem", "Target", "target_named"]
