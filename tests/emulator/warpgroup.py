"""Four warps that run in step. A register is an array with an element for each thread."""

import numpy as np

from emulator.ptx import Fault, instruction
from emulator.values import BITS, decode, encode, literal

_UNSET = 0x7FC57FC57FC57FC5  # NaN, or a wild address
_MEETING_POINTS = ("bar.sync", "barrier", "wgmma", "ret")


class InFlight:
    """Asynchronous operations, in committed groups. Each is a function, called as late as the kernel allows."""

    def __init__(self):
        self.open, self.groups = [], []

    def commit(self):
        self.groups.append(self.open)
        self.open = []

    def wait(self, left):
        while len(self.groups) > left:
            for finish in self.groups.pop(0):
                finish()


class Warpgroup:
    def __init__(self, program, first):
        self.program, self.kernel, self.first = program, program.grid.kernel, first
        self.size = min(128, self.kernel.threads - first)
        self.warp, self.lane = np.divmod(np.arange(self.size), 32)
        self.registers = {"%tid.x": first + np.arange(self.size), "%laneid": self.lane, "%warpid": self.warp}
        self.everyone = self.active = np.ones(self.size, bool)
        self.copies, self.stores, self.products = InFlight(), InFlight(), InFlight()
        self.may_touch_memory = not program.grid.dependent
        self.cluster_has_arrived = None
        self.current = None
        self.next = 0  # an index into the code; an array while the threads have parted; None once they have returned

    def __str__(self):
        return f"{self.kernel.name}, program {self.program.number}, warp {self.first // 32}: {self.current.text}"

    def run(self):
        """Yields whenever it may have to wait."""
        try:
            while self.next is not None:
                self._fetch()
                _, _, meaning, modifiers, operands = self.current
                runs = self.active is self.everyone or self.active.any()
                if runs and (can_go_on := meaning(self, operands, *modifiers)):
                    yield can_go_on
        except Exception as error:
            error.add_note(f"in {self}")
            raise

    def _fetch(self):
        if isinstance(self.next, int):
            at, self.active = self.next, self.everyone
            self.next += 1
        else:
            at, self.active = self._hindmost()
            self.next = at + 1 if self.active.all() else self.next + self.active
        self.current = self.kernel.code[at]
        if self.current.guard:
            self.active = self.active & self.read(self.current.guard, "pred")

    def _hindmost(self):
        """Of threads that have parted, those run that are furthest behind and are not waiting for the others."""
        places = np.unique(self.next).tolist()
        free = [at for at in places if len(places) == 1 or not self.kernel.code[at].text.startswith(_MEETING_POINTS)]
        if not free:
            raise Fault("deadlock: the threads of a warpgroup wait in different places")
        return free[0], self.next == free[0]

    def one_by_one(self):
        """Makes each of the active threads in turn the only one."""
        for thread in np.flatnonzero(self.active):
            self.active = np.arange(self.size) == thread
            yield

    def bits(self, operand):
        if operand not in self.registers:
            if operand[0] == "!":
                return ~self.read(operand[1:], "pred")
            value = literal(operand) if operand[0] in "-0123456789" else self.program.symbols.get(operand, _UNSET)
            self.registers[operand] = np.full(self.size, value, np.uint64)
        return self.registers[operand]

    def set_bits(self, register, bits):
        if self.active is not self.everyone:
            bits = np.where(self.active, bits, self.bits(register).astype(bits.dtype))
        self.registers[register] = bits

    def read(self, operand, kind):
        return decode(self.bits(operand), kind)

    def write(self, register, numbers, kind):
        self.set_bits(register, encode(numbers, kind))

    def uniform(self, operand, kind="u32"):
        """An operand on which the active threads agree."""
        return _agreed(self.read(operand, kind)[self.active])

    def gather(self, registers, kind):
        """The bits of several registers, as `[thread, register]`."""
        return np.stack([self.bits(each).astype(BITS[kind], copy=False) for each in _listed(registers)], 1)

    def scatter(self, registers, bits):
        for register, column in zip(_listed(registers), bits.T.copy(), strict=True):
            self.set_bits(register, column)

    def addresses(self, operand, kind="u32"):
        """The active threads' values of `[base + offset]`."""
        return sum(self.read(term, kind) for term in operand)[self.active].astype(np.int64)

    def address(self, operand, kind="u32"):
        return _agreed(self.addresses(operand, kind))

    @property
    def global_memory(self):
        if not self.may_touch_memory:
            raise Fault("a dependent launch touches global memory before it waits for earlier kernels")
        return self.program.grid.memory


def _listed(registers):
    return (registers,) if isinstance(registers, str) else registers


def _agreed(values):
    if (values != values[0]).any():
        raise Fault(f"the threads should agree on an operand, but have {np.unique(values)}")
    return int(values[0])


@instruction(r"bra(?:\.uni)?")
def branch(group, operands):
    target = group.kernel.labels[operands[0]]
    group.next = target if group.active.all() else np.where(group.active, target, group.next)


@instruction(r"brx\.idx(?:\.uni)?")
def branch_by_index(group, operands):
    index, table = operands
    branch(group, [group.kernel.branch_targets[table][group.uniform(index)]])


@instruction("ret")
def leave(group, operands):
    if any(group.stores.groups) or group.stores.open:
        raise Fault("the program ends while a store is still reading its shared memory")
    group.next = None
    group.program.leave(group.size)


@instruction(r"griddepcontrol\.wait")
def wait_for_earlier_kernels(group, operands):
    group.may_touch_memory = True


@instruction(r"(?:fence|wgmma\.fence|bar\.warp|setmaxnreg|prefetch|cp\.async\.bulk\.prefetch)\..*")
@instruction(r"griddepcontrol\.launch_dependents")
def not_modelled(group, operands):
    """Fences, hints and the sharing out of registers."""
