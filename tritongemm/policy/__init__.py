"""From a problem to a config. Pure Python: it imports neither torch nor Triton, and needs no GPU."""

from tritongemm.policy.config import Config, ConfigError
from tritongemm.policy.problem import Problem
from tritongemm.policy.source import DescriptorError, GemmShape, Source
from tritongemm.policy.target import Target, target_named
from tritongemm.policy.translation import Translation, translate

__all__ = [
    "Config",
    "ConfigError",
    "DescriptorError",
    "GemmShape",
    "Problem",
    "Source",
    "Target",
    "Translation",
    "target_named",
    "translate",
]
