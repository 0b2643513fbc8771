"""From an expression as a formula has it to the Python that is run, in which no column's name is left."""

import ast
import re

QUOTED = re.compile(r"""'[^']*'|"[^"]*"|`([^`]*)`""")  # texts are matched too, to pass over the backticks in them
ENCODED = re.compile(r"_quoted_([0-9a-f]*)_")
ELSEWHERE = {
    "strata": "pass them in y, as Survival(time, event, strata=...)",
    "cluster": "pass the column as row_groups",
    "offset": "pass it to fit and predict, as offset=",
    "relevel": "the first level of a categorical column is its reference",
    "c": "write a list as [1, 2]",
} | dict.fromkeys(("s", "pspline", "rcs"), "write a spline as ns(x, df)")


def encoded(expression: str) -> str:
    """With an identifier for each name in backticks. formulaic's own fail for `lambda`, and for `a b c` with `a b`."""
    return QUOTED.sub(lambda m: m[0] if m[1] is None else f"_quoted_{m[1].encode().hex()}_", expression)


def decoded(expression: str, quote: str) -> str:
    return ENCODED.sub(lambda m: quote + bytes.fromhex(m[1]).decode() + quote, expression)


class Rewriter(ast.NodeTransformer):
    """Calls the columns _0, _1 and so on, as `sources` records. Truth values are numbers and the reverse, as in R."""

    def __init__(self, columns: list[str]) -> None:
        self.columns = columns
        self.sources: dict[str, str] = {}

    def visit_Name(self, node: ast.Name) -> ast.AST:
        return node if node.id == "np" else self._column(decoded(node.id, ""))

    def visit_Attribute(self, node: ast.Attribute) -> ast.AST:
        """R's names have dots in them."""
        return self._column(name) if (name := ast.unparse(node)) in self.columns else self.generic_visit(node)

    def visit_Call(self, node: ast.Call) -> ast.AST:
        if isinstance(node.func, ast.Name) and node.func.id in ELSEWHERE:
            raise ValueError(f"there is no {node.func.id}(); {ELSEWHERE[node.func.id]}")
        function = node.func if isinstance(node.func, ast.Name) else self.visit(node.func)
        return ast.Call(function, list(map(self.visit, node.args)), list(map(self.visit, node.keywords)))

    def visit_Compare(self, node: ast.Compare) -> ast.AST:
        if any(
            isinstance(getattr(side, "op", None), ast.BitAnd | ast.BitOr) for side in [node.left, *node.comparators]
        ):
            raise ValueError("& and | bind before a comparison; write (a > 1) & (b > 2)")
        return self.generic_visit(node)

    def visit_BinOp(self, node: ast.BinOp) -> ast.AST:
        if isinstance(node.op, ast.BitXor):
            raise ValueError("within a function, a power is written **, not ^")
        return ast.BinOp(self._operand(node.left, node.op), node.op, self._operand(node.right, node.op))

    def visit_UnaryOp(self, node: ast.UnaryOp) -> ast.AST:
        return ast.UnaryOp(node.op, self._operand(node.operand, node.op))

    def _operand(self, node: ast.expr, operator: ast.AST) -> ast.expr:
        """pandas would take a sum of truth values for "or", and their negative for "not"."""
        if isinstance(operator, ast.Add | ast.Sub | ast.USub):
            return ast.BinOp(self.visit(node), ast.Mult(), ast.Constant(1))
        if isinstance(operator, ast.BitAnd | ast.BitOr | ast.Invert):
            return ast.Compare(self.visit(node), [ast.NotEq()], [ast.Constant(0)])
        return self.visit(node)

    def _column(self, name: str) -> ast.Name:
        return ast.Name(self.sources.setdefault(name, f"_{len(self.sources)}"))
