"""Reads a kernel's PTX, and finds the function that carries out each instruction."""

import functools
import re
from collections.abc import Callable
from typing import NamedTuple

_meanings = {}


class Fault(Exception):
    """The kernel did what a GPU would not allow, or what the emulator does not know."""


def instruction(pattern):
    """Gives a meaning to the opcodes that match. It is called with a warpgroup, the operands and the pattern's groups.

    An instruction that may have to wait returns a function that says whether the wait is over.
    """

    def register(function):
        _meanings[pattern] = function
        return function

    return register


class Instruction(NamedTuple):
    text: str
    guard: str | None
    meaning: Callable
    modifiers: tuple
    operands: tuple  # each is a word, or a tuple of the words in braces or brackets


class Kernel:
    def __init__(self, ptx):
        ptx = re.sub(r"//.*|\.loc\s.*", "", ptx)
        self.name, head, body = re.search(r"(?s)\.entry (\w+)(.*?)\{(.*?)\n\}\s*(?:\.file|\.section|\Z)", ptx).groups()
        parameters = re.findall(r"\.param .*?\.[a-z](\d+) .*?(\w+)(?:\[(\d+)\])?,?\n", head)
        self.parameter_bytes = {name: int(bits) // 8 * int(count or 1) for bits, name, count in parameters}
        self.threads = int(re.search(r"\.(?:req|max)ntid (\d+)", head)[1])
        self.code, self.labels = [], {}
        tables = re.findall(r"([$\w]+):\s*\.branchtargets([^;]*)", body)
        self.branch_targets = {name: re.findall(r"[$\w]+", labels) for name, labels in tables}
        for statement in body.split(";"):
            before, text = re.fullmatch(r"(?s)((?:[\s{}]|[$\w]+:(?!:))*)(.*)", statement).groups()
            self.labels |= dict.fromkeys(re.findall(r"[$\w]+", before), len(self.code))
            if text and not text.startswith("."):
                self.code.append(_parse(" ".join(text.split())))


def _parse(text):
    guard, opcode, rest = re.fullmatch(r"(?:@(\S+) )?(\S+)(.*)", text).groups()
    operands = re.findall(r"\[.*?\]|\{.*?\}|[^, ]+", rest)
    grouped = (tuple(re.findall(r"[^][{}+, ]+", each)) if each[0] in "[{" else each for each in operands)
    return Instruction(text, guard, *_meaning_of(opcode), tuple(grouped))


@functools.cache
def _meaning_of(opcode):
    for pattern, meaning in _meanings.items():
        if match := re.fullmatch(pattern, opcode):
            return meaning, match.groups()
    raise Fault(f"unknown instruction {opcode}: give it a meaning in tests/emulator")
