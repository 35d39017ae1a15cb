"""Every kernel that these tests compile is checked for two faults that Triton lets through in silence."""

import re

import pytest
import triton
from triton.compiler.code_generator import CodeGenerator


@pytest.fixture(autouse=True)
def loops_carry_what_they_assign(monkeypatch):
    """Triton tries a loop's body once, and carries only the names that this pass changes.

    After `held = stage` before a loop, the same line inside it changes nothing, so `held` would keep its first value.
    """
    find_carries, set_value = CodeGenerator._find_carries, CodeGenerator.set_value
    assignments = []

    def recording(generator, name, value):
        assignments.append((generator, name))
        set_value(generator, name, value)

    def checking(generator, loop, live, ignore=frozenset()):
        first = len(assignments)
        carried, *rest = find_carries(generator, loop, live, ignore)
        assigned = {name for owner, name in assignments[first:] if owner is generator}
        dropped = assigned.intersection(live).difference(carried, ignore)
        assert not dropped, f"a loop assigns {sorted(dropped)}, which Triton does not carry to the next pass"
        return carried, *rest

    monkeypatch.setattr(CodeGenerator, "set_value", recording)
    monkeypatch.setattr(CodeGenerator, "_find_carries", checking)


@pytest.fixture(autouse=True)
def operands_in_registers_are_waited_for(monkeypatch):
    """The assembler keeps a running product's registers safe only up to the next branch, and Triton counts on more."""
    compile = triton.compile

    def checking(*arguments, **options):
        kernel, running = compile(*arguments, **options), False
        for line in kernel.asm.get("ptx", "").splitlines():
            if re.search(r"wgmma\.mma_async.*\}, \{", line):
                running = True
            elif re.search(r"wgmma\.wait_group\S* 0;", line):
                running = False
            assert not (running and re.search(r"\bbra\b", line)), f"{kernel.name} branches while a product runs"
        return kernel

    monkeypatch.setattr(triton, "compile", checking)
