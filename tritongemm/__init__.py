"""Matrix products in Triton, as a faster drop-in for torch's."""

from tritongemm import policy
from tritongemm.policy import Config, ConfigError

__all__ = ["Config", "ConfigError", "policy"]
