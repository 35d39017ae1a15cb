"""Device code. A product is a schedule, a mainloop and an epilogue, and each is written once."""

from typing import Any


def given_name(specialization: Any) -> str:
    """A kernel's name in a profile is its last argument, which tells its tile and dtype."""
    return specialization.constants["NAME"]
