"""Mechanical rewrites of a solution's source, which never break it."""

import ast

from autograder.mutations import Variant, mutations  # noqa: F401 (the study uses both kinds)


class _Rewrite(ast.NodeTransformer):
    def __init__(self, rng, names):
        self.rng, self.names = rng, names

    def maybe(self):
        return self.rng.random() < 0.5

    def visit_Name(self, node):
        return ast.Name(self.names.get(node.id, node.id))

    def visit_arg(self, node):
        node.arg = self.names.get(node.arg, node.arg)
        return self.generic_visit(node)

    def visit_BinOp(self, node):
        self.generic_visit(node)
        is_arithmetic = not any(
            isinstance(side, ast.Tuple | ast.List | ast.JoinedStr)
            for side in ast.walk(node)
            if side in (node.left, node.right)
        )
        if isinstance(node.op, ast.Add | ast.Mult) and is_arithmetic and self.maybe():
            node.left, node.right = node.right, node.left
        return node

    def visit_Call(self, node):
        self.generic_visit(node)
        method = getattr(node.func, "attr", "")
        if method in ("compute", "reduce_axis") and self.maybe():
            node.keywords = [keyword for keyword in node.keywords if keyword.arg != "name"]
        if method in ("sum", "max") and self.maybe():
            for keyword in node.keywords:
                if keyword.arg == "axis" and isinstance(keyword.value, ast.List):
                    self.rng.shuffle(keyword.value.elts)
        if (
            method == "fuse"
            and len(node.args) > 2
            and not isinstance(node.args[0], ast.Starred)
            and self.maybe()
        ):
            node.args[:2] = [ast.Call(node.func, node.args[:2], [])]
        if method == "emit_te" and self.maybe():  # A copy in between changes the graph but not the numbers.
            return ast.Call(
                node.func, [ast.parse("__import__('tvm').topi.identity", mode="eval").body, node], []
            )
        return node

    def generic_visit(self, node):
        super().generic_visit(node)
        body = getattr(node, "body", None)
        for i in range(1, len(body) if isinstance(body, list) else 0):
            if _commute(body[i - 1], body[i]) and self.maybe():
                body[i - 1], body[i] = body[i], body[i - 1]
        return node


def _commute(first, second):
    """Two splits, fuses or markings of different loops, or two reduction axes."""
    kinds = [getattr(getattr(getattr(s, "value", None), "func", None), "attr", "") for s in (first, second)]
    names = [{n.id for n in ast.walk(s) if isinstance(n, ast.Name)} - {"sch", "te"} for s in (first, second)]
    free = {"split", "fuse", "parallel", "unroll", "vectorize", "reduce_axis"}
    return set(kinds) <= free and not names[0] & names[1]


def rewrite(source, rng):
    """The same program with other names, operand order, step order, block names and grouping."""
    tree = ast.parse(source)
    bound = set()
    for function in (node for node in tree.body if isinstance(node, ast.FunctionDef)):
        bound |= {
            n.id for n in ast.walk(function) if isinstance(n, ast.Name) and isinstance(n.ctx, ast.Store)
        }
        bound |= {a.arg for n in ast.walk(function) if isinstance(n, ast.Lambda) for a in n.args.args}
    names = {name: f"v{number}_" for number, name in enumerate(rng.sample(sorted(bound), len(bound)))}
    return Variant("rewrite", ast.unparse(ast.fix_missing_locations(_Rewrite(rng, names).visit(tree))))
