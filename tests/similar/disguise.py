"""Mechanical disguises of an answer, as someone who copies it might make."""

import ast
import re


def renamed(source, rng, keep=""):
    """New names for locals, parameters, helpers and labels; new comments, quotes and keyword order."""
    tree = ast.parse(source)
    nodes = list(ast.walk(tree))
    bound = {n.id for n in nodes if isinstance(n, ast.Name) and isinstance(n.ctx, ast.Store)}
    bound |= {n.arg for n in nodes if isinstance(n, ast.arg)}
    bound |= {n.name for n in nodes if isinstance(n, ast.FunctionDef)}
    new = {name: f"v{at}_{rng.randrange(1000)}" for at, name in enumerate(sorted(bound - {keep}))}
    for node in nodes:
        if isinstance(node, ast.Name):
            node.id = new.get(node.id, node.id)
        elif isinstance(node, ast.arg):
            node.arg = new.get(node.arg, node.arg)
        elif isinstance(node, ast.FunctionDef):
            node.name = new.get(node.name, node.name)
            node.body[: ast.get_docstring(node) is not None] = [ast.Expr(ast.Constant("My own work."))]
        elif isinstance(node, ast.Call):
            node.keywords.reverse()
            for given in node.keywords if getattr(node.func, "id", "") in new else ():
                given.arg = new.get(given.arg, given.arg)
        elif isinstance(node, ast.keyword) and node.arg == "name" and isinstance(node.value, ast.Constant):
            node.value = ast.Constant(f"stage{rng.randrange(1000)}")
    lines = ast.unparse(tree).splitlines()
    return "\n".join(
        f"{line}  # step {rng.randrange(99)}\n" if rng.random() < 0.4 else line for line in lines
    )


def padded(source, rng, keep=""):
    """Two neighbouring assignments change places, and a useless one is added."""
    tree = ast.parse(source)
    blocks = [node.body for node in ast.walk(tree) if isinstance(node, ast.FunctionDef | ast.With | ast.For)]
    block = max(blocks, key=len)
    for at in range(len(block) - 1):
        first, second = block[at : at + 2]
        if isinstance(first, ast.Assign) and isinstance(second, ast.Assign):
            written = _names(*first.targets) & _names(second) or _names(*second.targets) & _names(first)
            if not written:
                block[at : at + 2] = second, first
                break
    block.insert(rng.randrange(len(block)), ast.parse(f"unused = [{rng.randrange(99)}] * 2").body[0])
    return ast.unparse(tree)


def split(source, rng, keep=""):
    """One argument that is itself a call gets a variable of its own."""
    tree = ast.parse(source)
    places = [
        (node.body, at, statement.value.args, number)
        for node in ast.walk(tree)
        if isinstance(node, ast.FunctionDef | ast.With | ast.For | ast.If)
        for at, statement in enumerate(node.body)
        if isinstance(getattr(statement, "value", None), ast.Call)
        for number, argument in enumerate(statement.value.args)
        if isinstance(argument, ast.Call | ast.Tuple | ast.Lambda)
    ]
    if places:
        block, at, arguments, number = rng.choice(places)
        block.insert(at, ast.parse(f"piece = {ast.unparse(arguments[number])}").body[0])
        arguments[number] = ast.Name("piece")
    return ast.unparse(tree)


def reworded(text, rng):
    """One word in ten is replaced, and case, markup and line breaks change."""
    words = re.sub(r"[`*]", "", text).lower().split()
    return " ".join(rng.choice(["really", "thus", "just"]) if rng.random() < 0.1 else word for word in words)


def _names(*nodes):
    return {part.id for node in nodes for part in ast.walk(node) if isinstance(part, ast.Name)}
