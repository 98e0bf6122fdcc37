"""From the text of a formula to plain records. formulaic does the parsing.

Columns' names are first replaced by their positions, so no name is ever read as code.
"""

import ast
import re
from collections.abc import Collection, Iterator
from functools import cache
from typing import Any, NamedTuple

from sk_tempered._table import Header

_SYMBOL = re.compile(r"\b_x(\d+)_\b")
_TOKEN = re.compile(
    r"""`(?P<quoted>[^`]*)` | "[^"]*" | '[^']*' | \^
    | (?<![\w.]) (?P<name>\.?[^\W\d][\w.]*) (?P<suffix>\s*\(|\s*=(?!=))?""",
    re.VERBOSE,
)
_REFERENCES = None, "reference", "ref", "base"
_TREATMENTS = "Treatment", "contr.treatment"


class Variable(NamedTuple):
    """One factor of a term: an expression, and what the formula wraps it in."""

    code: str  # Python, with a symbol for each column
    role: str = ""  # "C", "s", "offset" or none
    first: tuple[Any, ...] = ()  # the levels that C puts first
    by: "Variable | None" = None  # of a curve
    k: int | None = None  # likewise: the most coefficients, with its constant

    @property
    def inputs(self) -> list[int]:
        """The columns of X that it reads."""
        return list(dict.fromkeys(map(int, _SYMBOL.findall(self.code))))

    @property
    def is_column(self) -> bool:
        """Whether it is a column as it stands."""
        return bool(_SYMBOL.fullmatch(self.code))

    def label(self, header: Header) -> str:
        """Return the expression with the columns' names."""
        return spelled(self.code, header)


class Bar(NamedTuple):
    """``(1 + slopes | columns)``."""

    columns: tuple[int, ...]
    slopes: list[Variable]


class Formula(NamedTuple):
    """What a formula asks for. Terms come by their number of factors, as in R."""

    terms: list[tuple[Variable, ...]]
    offsets: list[Variable]
    bars: list[Bar]
    has_intercept: bool


def symbol(position: int) -> str:
    """Return what stands for a column in code."""
    return f"_x{position}_"


def spelled(code: str, header: Header) -> str:
    """Put the columns' names back."""
    return _SYMBOL.sub(lambda found: header.names[int(found[1])], code)


def parse(text: Any, header: Header, taken: Collection[int]) -> Formula:
    """Read a right-hand side. ``.`` is the columns that have no other role."""
    from formulaic.errors import FormulaicError

    if not isinstance(text, str) or not text.strip():
        raise ValueError(
            f'formula must be text such as "a + b", or None; got {text!r}.'
        )
    try:
        code = _coded(text, header)
        whole = _read(code, range(header.width), header)
        variables = [each for term in whole.terms for each in term]
        used = {j for bar in whole.bars for j in bar.columns}
        used |= {j for each in whole.offsets for j in each.inputs}
        used |= {v.inputs[0] for v in variables if v.role == "C" and v.is_column}
        free = sorted(set(range(header.width)) - used - set(taken))
        return _read(code, free, header)
    except (FormulaicError, SyntaxError, ValueError) as error:
        reason = spelled(str(error).partition("\n")[0], header)
        raise ValueError(f"In formula={text!r}: {reason}") from None


def _coded(text: str, header: Header) -> str:
    names = set(header.names)

    def coded(token: re.Match[str]) -> str:
        name, suffix = token["name"], token["suffix"] or ""
        if token["quoted"] is not None:
            return f" {symbol(_find(token['quoted'], header))}"
        if name in names and not suffix:
            return symbol(_find(name, header))
        owner, _, method = (name or "").rpartition(".")
        if owner in names - {"np", "contr"} and suffix:
            return f"{symbol(_find(owner, header))}.{method}{suffix}"
        return "**" if token[0] == "^" else token[0]

    code = _TOKEN.sub(coded, text)
    operators = _TOKEN.sub("_", text).strip().removeprefix("~")
    if "~" in re.sub(r"\(.*\)", "", operators):
        raise ValueError("give only what follows the ~, and pass y to fit.")
    if "||" in operators:
        raise ValueError("a grouping's effects are always correlated: write | for ||.")
    return code


def _find(name: str, header: Header) -> int:
    return Header(header.width, tuple(header.names)).find(name, "one variable")


def _read(code: str, free: Collection[int], header: Header) -> Formula:
    context = {"__formulaic_variables_available__": list(map(symbol, free))}
    if any(map(_removes_intercept, _bars(_parser().get_ast(code)))):
        raise ValueError(
            "a grouping's levels always have intercepts, as in (1 + x | g)."
        )
    found = _parser().get_terms(code, context=context).root
    terms, offsets, bars = [], list[Variable](), []
    for term in sorted(filter(_is_not_one, found), key=lambda each: len(each.factors)):
        if any(factor.metadata for factor in term.factors):
            bars.append(_bar(term, header))
            continue
        variables = tuple(_variable(factor, header) for factor in term.factors)
        if all(each.role != "offset" for each in variables):
            terms.append(variables)
        elif len(variables) == 1:
            offsets += variables
        else:
            raise ValueError(f"an offset can't be part of the product {term}.")
    return Formula(terms, offsets, bars, not all(map(_is_not_one, found)))


@cache
def _parser() -> Any:
    """Return formulaic's parser, with lme4's meaning of a bar."""
    from formulaic.parser import DefaultFormulaParser, DefaultOperatorResolver
    from formulaic.parser.types import Factor, Operator, OrderedSet, Term

    def grouped(slopes: Any, groupings: Any) -> Any:
        text = " + ".join(map(str, slopes))
        return OrderedSet(
            Term([Factor(f"({text} | {each})", metadata={"bar": (slopes, each)})])
            for each in filter(_is_not_one, groupings)
        )

    class Resolver(DefaultOperatorResolver):
        @property
        def operators(self) -> list[Any]:
            bar = Operator(
                "|",
                arity=2,
                precedence=-50,
                to_terms=grouped,
                accepts_context=lambda context: "(" in context,
            )
            return [*(each for each in super().operators if each.symbol != "|"), bar]

    return DefaultFormulaParser(operator_resolver=Resolver())


def _is_not_one(term: Any) -> bool:
    return str(term) != "1"


def _nodes(tree: Any, operator: str) -> Iterator[Any]:
    pending = [tree]
    while pending:
        if hasattr(node := pending.pop(), "operator"):
            pending += node.args
            if node.operator.symbol == operator:
                yield node


def _bars(tree: Any) -> list[Any]:
    """Return what stands to the left of each bar."""
    return [node.args[0] for node in _nodes(tree, "|")]


def _removes_intercept(tree: Any) -> bool:
    return any(node.args[-1] == "1" for node in _nodes(tree, "-"))


def _bar(term: Any, header: Header) -> Bar:
    if len(term.factors) > 1:
        raise ValueError(f"a grouping can't be part of the product {term}.")
    slopes, grouping = term.factors[0].metadata["bar"]
    slopes = [each.factors for each in filter(_is_not_one, slopes)]
    if any(len(factors) > 1 for factors in slopes):
        raise ValueError(f"a slope in {term} is a product. Write it as I(a * b).")
    columns = [_variable(factor, header) for factor in grouping.factors]
    if not all(each.is_column for each in columns):
        raise ValueError(f"the grouping {grouping} must be made of columns of X.")
    return Bar(
        tuple(each.inputs[0] for each in columns),
        [_variable(factor, header) for (factor,) in slopes],
    )


def _variable(factor: Any, header: Header) -> Variable:
    if factor.eval_method.value == "lookup" and not _SYMBOL.fullmatch(factor.expr):
        _find(factor.expr, header)
    return _unwrapped(ast.parse(factor.expr.strip(), mode="eval").body, header)


def _unwrapped(node: ast.expr, header: Header) -> Variable:
    match node:
        case ast.Call(ast.Name("C" | "factor"), [inner, *coding], keywords):
            first = _first_levels(coding, keywords, ast.unparse(node))
            return _plain(inner, header)._replace(role="C", first=first)
        case ast.Call(ast.Name("offset"), [inner], []):
            return _plain(inner, header)._replace(role="offset")
        case ast.Call(ast.Name("s"), [inner], keywords) if all(
            each.arg in ("by", "k") for each in keywords
        ):
            options = {each.arg: each.value for each in keywords}
            by = _unwrapped(options["by"], header) if "by" in options else None
            k = _constant(options["k"]) if "k" in options else None
            if not (k is None or (isinstance(k, int) and k > 2)):
                raise ValueError(f"k must be 3 or more in {ast.unparse(node)}.")
            return _plain(inner, header)._replace(role="s", by=by, k=k)
        case ast.Call(ast.Name("s" | "te" | "ti")):
            raise ValueError(
                f"{ast.unparse(node)} is none of s(x), s(x, k=5), s(x, by=g) and "
                "s(x) * s(z), which is a surface."
            )
    return _plain(node, header)


def _plain(node: ast.expr, header: Header) -> Variable:
    variable = Variable(ast.unparse(node))
    if not variable.inputs:
        for name in re.findall(r"(?<![\w.])[^\W\d][\w.]*(?![\w.(])", variable.code):
            _find(name, header)
        raise ValueError(f"{variable.code} uses no column of X.")
    return variable


def _first_levels(
    coding: list[ast.expr], keywords: list[ast.keyword], whole: str
) -> tuple[Any, ...]:
    """Read ``levels``, and a reference: bare, by keyword or inside ``Treatment``."""
    first: list[Any] = []
    arguments = [(each.arg, each.value) for each in keywords]
    for name, node in arguments + [(None, node) for node in coding]:
        if name == "levels" and isinstance(node, ast.List | ast.Tuple):
            first += _constant(node)
        elif isinstance(node, ast.Call) and ast.unparse(node.func) in _TREATMENTS:
            first[:0] = _first_levels(node.args, node.keywords, whole)
        elif name in _REFERENCES and not isinstance(node, ast.Call | ast.Attribute):
            first.insert(0, _constant(node))
        else:
            raise ValueError(
                f"{whole} asks for another coding than differences from a level, as "
                "in C(x, reference='a'). For others, give summary its contrasts."
            )
    return tuple(first)


def _constant(node: ast.expr) -> Any:
    try:
        return ast.literal_eval(node)
    except ValueError:
        message = f"{ast.unparse(node)} must be a number, or a label in quotes."
        raise ValueError(message) from None
