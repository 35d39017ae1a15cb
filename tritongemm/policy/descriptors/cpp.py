"""Just enough C++ to read shapes: templates, aliases and integer constants, in one pass and with no recursion."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from itertools import zip_longest

from tritongemm.policy.elements import bits_of, element_named
from tritongemm.policy.source import DescriptorError, Sizes

DEEPEST = 64
_LONGEST_WORD = 200  # an alias repeats its word at each use, so longer ones would make reading quadratic
_TOKEN = r"(?a)\w+|::|<<(?=\s)|->|[<>()\[\]{},;=*/+?%-]"
_OPERATORS = ("*", "/", "+", "-", "?", "%", "<<")
_INTEGER_TYPES = ("Int", "C", "constant", "number", "Number", "integral_constant")


@dataclass(frozen=True, eq=False)
class Term:
    """A name without its namespaces, and its arguments. An alias stands for its definition."""

    name: str
    args: "tuple[Value, ...]" = field(default=(), repr=False)
    cut_short: bool = False


Value = int | Term


def named(value: Value | None, pattern: str) -> Term | None:
    return value if isinstance(value, Term) and re.fullmatch(pattern, value.name) else None


def sizes(value: Value | None) -> Sizes:
    """The arguments of a shape, which has up to four numbers, and otherwise nothing."""
    args = value.args if isinstance(value, Term) and len(value.args) <= 4 else ()
    numbers = tuple(arg for arg in args if isinstance(arg, int))
    return numbers if len(numbers) == len(args) else ()


def element(value: Value | None) -> str | None:
    return element_named(value.name) if isinstance(value, Term) else None


def elements(values: Iterable[Value]) -> list[str]:
    return [name for name in map(element, values) if name]


@dataclass
class _Level:
    """An open bracket: the arguments so far, and the pieces of the one being read."""

    name: str = ""
    bracket: str = ""
    args: list[Value] = field(default_factory=list)
    pieces: list[Value | str] = field(default_factory=list)


class Code:
    """Any text, read as C++. What is not C++ is passed over.

    Attributes:
        terms: every term that has arguments, inner ones first.
        roots: those that are no argument of another.
        defined: what each alias and constant stands for.
    """

    def __init__(self, text: str) -> None:
        self.text = text
        self.terms: list[Term] = []
        self.roots: list[Term] = []
        self.defined: dict[str, Value] = {}
        self._levels = [_Level()]
        self._braces = 0
        self._defining: str | None = None
        self._in_member = False
        for token in re.findall(_TOKEN, text):
            self._take(token[:_LONGEST_WORD])
            if len(self._levels) - 1 + self._braces > DEEPEST:
                raise DescriptorError(f"the text nests over {DEEPEST} deep: give only the types that hold the shapes")
        self._end_statement()

    def find(self, pattern: str) -> Term | None:
        return next((term for term in self.terms if named(term, pattern)), None)

    def lookup(self, pattern: str) -> Value | None:
        """The first definition whose name matches, regardless of case and underscores."""
        matches = (name for name in self.defined if re.fullmatch(pattern, name.lower().replace("_", "")))
        return self.defined.get(next(matches, ""))

    def number(self, pattern: str) -> int | None:
        value = self.lookup(pattern)
        return value if isinstance(value, int) else None

    def _take(self, token: str) -> None:
        level = self._levels[-1]
        last = level.pieces[-1] if level.pieces else None
        in_member, self._in_member = self._in_member, False
        if token in ("<", "(", "["):
            is_call = isinstance(last, str) and last.isidentifier()
            self._levels.append(_Level(str(level.pieces.pop()) if is_call else "", token))
        elif token in (">", ")", "]"):
            if level.bracket:
                self._close()
        elif token in ("{", "}"):
            self._braces = max(0, self._braces + (1 if token == "{" else -1))
        elif token == "::":
            # A namespace is dropped, and `Template<...>::member` stands for the template.
            self._in_member = isinstance(last, Term)
            if isinstance(last, str) and last.isidentifier():
                level.pieces.pop()
        elif token == ";" or (not level.bracket and token in (",", "using", "static", "constexpr", "typedef")):
            self._end_statement()
            self._levels[0].name = token
        elif token == ",":
            self._end_argument()
        elif token == "=":
            if not level.bracket:
                self._defining = last if isinstance(last, str) else None
            level.pieces.clear()
        elif not in_member and token != "const":
            number = re.fullmatch(r"_?(\d{1,9})[uUlL]{0,3}", token)
            level.pieces.append(int(number[1]) if number else token)

    def _end_argument(self) -> None:
        level = self._levels[-1]
        if level.pieces:
            level.args.append(self._value(level.pieces))
            level.pieces.clear()

    def _close(self, cut_short: bool = False) -> None:
        level = self._levels[-1]
        if cut_short and level.pieces and not isinstance(level.pieces[-1], Term):
            level.pieces.clear()  # the number may have lost digits
        self._end_argument()
        self._levels.pop()
        self._levels[-1].pieces.append(self._applied(level, cut_short))

    def _applied(self, level: _Level, cut_short: bool) -> Value:
        last = level.args[-1] if level.args else None
        if isinstance(last, int) and level.name in ("", *_INTEGER_TYPES):
            return last
        if level.name in ("sizeof", "sizeof_bits") and (name := element(last)):
            return bits_of(name) // (8 if level.name == "sizeof" else 1)
        if level.name == "decltype" and last:
            return last
        term = Term(level.name, tuple(level.args), cut_short)
        self.terms.append(term)
        if len(self._levels) == 1:
            self.roots.append(term)
        return term

    def _end_statement(self) -> None:
        while len(self._levels) > 1:
            self._close(cut_short=True)
        statement = self._levels[0]
        if statement.name == "typedef" and statement.pieces and isinstance(statement.pieces[-1], str):
            self._defining = str(statement.pieces.pop())
        if self._defining and statement.pieces:
            self.defined[self._defining] = self._value(statement.pieces)
        self._levels, self._defining = [_Level()], None

    def _value(self, pieces: list[Value | str]) -> Value:
        """A product or quotient of known numbers, or else the last piece: what precedes it is a keyword or a cast."""
        values = [self.defined.get(piece, Term(piece)) if isinstance(piece, str) else piece for piece in pieces]
        if sum(isinstance(piece, int) for piece in pieces) < 2 and not any(piece in _OPERATORS for piece in pieces):
            return values[-1]
        result = 1
        for operator, operand in zip_longest(["*", *pieces[1::2]], values[::2]):
            if operator not in ("*", "/") or not isinstance(operand, int) or not 0 < operand * result < 2**31:
                return Term("an expression")
            result = result * operand if operator == "*" else result // operand
        return result
