"""The formulas and inequalities of a threat, which are parsed and never run."""

import ast
import re
import warnings
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from itertools import pairwise
from types import ModuleType
from typing import NamedTuple, NoReturn, TypeVar

import numpy as np

Value = TypeVar("Value")

# Operations go by the names that numpy and torch share.
_OPERATORS = {
    ast.Add: "add",
    ast.Sub: "subtract",
    ast.Mult: "multiply",
    ast.Div: "divide",
    ast.Pow: "float_power",
}
_FUNCTIONS = ("abs", "exp", "log", "log1p", "log2", "log10", "sqrt")
_REDUCTIONS = {"min": "minimum", "max": "maximum"}
_GRAMMAR = (
    "Use column names (in backticks if they are not identifiers), numbers, "
    f"+ - * / **, and the functions {', '.join([*_FUNCTIONS, *_REDUCTIONS])}."
)


class Operation(NamedTuple):
    name: str
    n_arguments: int


@dataclass(frozen=True)
class Expression:
    """Arithmetic over columns, in postfix order: numbers, names and operations."""

    terms: tuple[float | str | Operation, ...]

    @property
    def names(self) -> list[str]:
        return list(dict.fromkeys(t for t in self.terms if isinstance(t, str)))

    def fold(
        self,
        columns: Mapping[str, Value],
        constant: Callable[[float], Value],
        apply: Callable[..., Value],
    ) -> Value:
        """Compute with any kind of value, by `apply(operation's name, *arguments)`."""
        stack: list[Value] = []
        for term in self.terms:
            if isinstance(term, Operation):
                count = term.n_arguments
                stack[-count:] = [apply(term.name, *stack[-count:])]
            else:
                stack.append(columns[term] if isinstance(term, str) else constant(term))
        return stack[0]

    def evaluate(self, columns: Mapping[str, Value], library: ModuleType = np) -> Value:
        """Compute on columns of shape (n_rows,), with numpy or torch as `library`."""
        like = columns[self.names[0]]
        with np.errstate(all="ignore"):
            return self.fold(
                columns,
                lambda number: library.full_like(like, number),
                lambda name, *arguments: getattr(library, name)(*arguments),
            )

    def keeps_whole(self, whole: Mapping[str, bool]) -> bool:
        """Whether the result is an integer, given which columns hold integers."""
        closed = ("add", "subtract", "multiply", "abs", "minimum", "maximum")
        return self.fold(
            whole, float.is_integer, lambda name, *parts: name in closed and all(parts)
        )


class Inequality(NamedTuple):
    """Σ weights[name] × column ≤ limit."""

    weights: dict[str, float]
    limit: float


def parse_formula(text: object) -> Expression:
    parser = _Parser(text, "derived")
    expression = parser.expression(parser.root)
    if not expression.names:
        parser.refuse("reads no column", "List a constant column in immutable.")
    return expression


def parse_constraint(text: object) -> list[Inequality]:
    """Parse ``a <= b``, ``a >= b`` or a chain such as ``0 <= a - b <= 1``."""
    parser = _Parser(text, "constraints")
    root = parser.root
    if not isinstance(root, ast.Compare) or not all(
        isinstance(sign, ast.LtE | ast.GtE) for sign in root.ops
    ):
        parser.refuse(
            "is not an inequality with <= or >=",
            "Write one such as 'a + b <= 1'. An equation belongs in derived, and "
            "'a < b' on integers is 'a + 1 <= b'.",
        )
    sides = [parser.linear(side) for side in (root.left, *root.comparators)]
    inequalities = []
    for sign, pair in zip(root.ops, pairwise(sides), strict=True):
        lesser, greater = pair if isinstance(sign, ast.LtE) else pair[::-1]
        weights = _sum(lesser, greater, -1)
        limit = -weights.pop(_CONSTANT, 0.0)
        if not any(weights.values()):
            parser.refuse("limits no column", "Remove it, or correct it.")
        inequalities.append(Inequality(weights, limit))
    return inequalities


# A linear function is a dict of weights by name. No name in backticks can be this one.
_CONSTANT = "`"


def _sum(a: dict[str, float], b: dict[str, float], factor: float) -> dict[str, float]:
    return a | {name: a.get(name, 0) + factor * weight for name, weight in b.items()}


class _Parser:
    """Python's parser gives a syntax tree, of which only arithmetic is accepted."""

    def __init__(self, text: object, field: str) -> None:
        self.text, self.field = text, field
        if not isinstance(text, str):
            self.refuse("is not a string", _GRAMMAR)
        # Python would reject odd names and normalise others, so all get a stand-in.
        self._names: dict[str, str] = {}
        source = re.sub(r"`([^`]+)`|(?<![\w.])[^\W\d]\w*", self._stand_in, text)
        if "#" in source:  # which would silently cut the expression short
            self.refuse("cannot be parsed", _GRAMMAR)
        try:
            with warnings.catch_warnings(action="ignore"):
                self.root = ast.parse(" ".join(source.split()), mode="eval").body
        except (SyntaxError, ValueError):
            self.refuse("cannot be parsed", _GRAMMAR)
        except (RecursionError, MemoryError):
            self.refuse("is too deeply nested", "Group a long sum with parentheses.")

    def refuse(self, problem: str, remedy: str) -> NoReturn:
        raise ValueError(
            f"{quote(self.text)} in the threat's {self.field} {problem}. {remedy}"
        ) from None

    def expression(self, root: ast.expr) -> Expression:
        """Walk the tree without recursion, since a long sum is a deep tree."""
        pending: list[ast.expr | Operation] = [root]
        terms: list[float | str | Operation] = []
        while pending:
            node = pending.pop()
            if isinstance(node, Operation):
                self._append(terms, node)
            elif isinstance(node, ast.Name) and node.id in self._names:
                terms.append(self._names[node.id])
            elif isinstance(node, ast.Constant) and isinstance(node.value, int | float):
                terms.append(self._finite(node.value))
            else:
                pending += self._in_postfix_order(node)[::-1]
        return Expression(tuple(terms))

    def linear(self, node: ast.expr) -> dict[str, float]:
        def apply(name: str, a: dict, b: dict | None = None) -> dict[str, float]:
            if b is not None and name in ("add", "subtract"):
                return _sum(a, b, 1 if name == "add" else -1)
            if b is not None and name == "multiply" and set(a) == {_CONSTANT}:
                a, b = b, a
            if b is not None and set(b) == {_CONSTANT}:
                if name == "multiply":
                    return _sum({}, a, b[_CONSTANT])
                if name == "divide" and b[_CONSTANT]:
                    return _sum({}, a, 1 / b[_CONSTANT])
            self.refuse(
                "is not linear",
                "Multiply a ratio out, as in 'a <= 0.5 * b', or constrain a column "
                "that derived computes.",
            )

        expression = self.expression(node)
        columns = {name: {name: 1.0} for name in expression.names}
        return expression.fold(columns, lambda number: {_CONSTANT: number}, apply)

    def _stand_in(self, match: re.Match[str]) -> str:
        identifier = f"_{len(self._names)}"
        self._names[identifier] = match[1] or match[0]
        return f" {identifier} "

    def _in_postfix_order(self, node: ast.expr) -> list[ast.expr | Operation]:
        if isinstance(node, ast.BinOp) and type(node.op) in _OPERATORS:
            return [node.left, node.right, Operation(_OPERATORS[type(node.op)], 2)]
        if isinstance(node, ast.UnaryOp) and isinstance(node.op, ast.UAdd | ast.USub):
            sign = ast.Constant(-1 if isinstance(node.op, ast.USub) else 1)
            return [node.operand, sign, Operation("multiply", 2)]
        if isinstance(node, ast.Call) and isinstance(node.func, ast.Name):
            name, count = self._names.get(node.func.id), len(node.args)
            if name in _FUNCTIONS and count == 1 and not node.keywords:
                return [*node.args, Operation(name, 1)]
            if name in _REDUCTIONS and count > 1 and not node.keywords:
                return [*node.args, *[Operation(_REDUCTIONS[name], 2)] * (count - 1)]
        self.refuse("is not plain arithmetic", _GRAMMAR)

    def _append(self, terms: list[float | str | Operation], step: Operation) -> None:
        """Add an operation, or its result if all its arguments are numbers."""
        arguments = terms[-step.n_arguments :]
        if all(isinstance(argument, float) for argument in arguments):
            with np.errstate(all="ignore"):
                result = getattr(np, step.name)(*arguments)
            terms[-step.n_arguments :] = [self._finite(result)]
        elif step.name == "float_power" and not isinstance(terms[-1], float):
            self.refuse("has a column in an exponent", "Write it with exp.")
        else:
            terms.append(step)

    def _finite(self, number: float) -> float:
        if not abs(number) < 1e300:
            self.refuse("holds a number that is not finite", "Correct it.")
        return float(number)


def quote(text: object) -> str:
    """Quote an expression as it was written, so that a search for it succeeds."""
    if isinstance(text, str) and text.isprintable():
        return f'"{text}"' if "'" in text else f"'{text}'"
    return repr(text)
