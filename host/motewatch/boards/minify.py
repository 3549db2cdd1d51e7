"""Syntax tree transformations that keep a module's behaviour and reduce its heap on a board.

MicroPython interns each identifier that it loads, and never frees one. So every distinct name of a
variable, a constant or an annotation costs heap for as long as the program runs.
"""

import ast
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping
from itertools import product
from string import ascii_letters, ascii_lowercase, ascii_uppercase

# The two sets are disjoint, so that no local variable shadows a global one.
_LOCAL_NAMES = [*ascii_lowercase, *map("".join, product("abc", "0123456789"))]
_GLOBAL_NAMES = [*ascii_uppercase, *map("".join, product("ABCDEFGHIJKLMNOPQRST", ascii_letters))]
# The field that holds the identifier, by node type.
_NAME_FIELDS: dict[type, str] = {
    ast.Name: "id",
    ast.Attribute: "attr",
    ast.arg: "arg",
    ast.alias: "name",
    ast.FunctionDef: "name",
    ast.ClassDef: "name",
    ast.ExceptHandler: "name",
}


class TreeTransformer(ast.NodeTransformer):
    """A transformer that may delete every statement of a block."""

    def generic_visit(self, node: ast.AST) -> ast.AST:
        super().generic_visit(node)
        if getattr(node, "body", None) == [] and not isinstance(node, ast.Module):
            node.body = [ast.Pass()]  # type: ignore[attr-defined]
        return node


class _Stripper(TreeTransformer):
    def __init__(self, omitted_functions: Collection[str]) -> None:
        self.omitted_functions = omitted_functions

    def visit_Expr(self, node: ast.Expr) -> ast.AST | None:
        return None if isinstance(node.value, ast.Constant) else self.generic_visit(node)

    def visit_If(self, node: ast.If) -> ast.AST | list[ast.stmt]:
        is_for_types = isinstance(node.test, ast.Name) and node.test.id == "TYPE_CHECKING"
        self.generic_visit(node)
        return node.orelse if is_for_types else node

    def visit_Name(self, node: ast.Name) -> ast.AST:
        return ast.Constant(False) if node.id == "TYPE_CHECKING" else node

    def visit_AnnAssign(self, node: ast.AnnAssign) -> ast.AST | None:
        return node.value and self.visit(ast.Assign([node.target], node.value, lineno=node.lineno))

    def visit_Assign(self, node: ast.Assign) -> ast.AST | None:
        match node:
            case ast.Assign([ast.Name("TYPE_CHECKING" | "__all__")]):
                return None
            case ast.Assign(value=ast.Call(ast.Name("const"), [value])):
                node.value = value  # the linker inlines integer constants
        return self.generic_visit(node)

    def visit_FunctionDef(self, node: ast.FunctionDef) -> ast.AST | None:
        if node.name in self.omitted_functions:
            return None
        if node.name == "check_kernels":
            _TupleReplacer().visit(node)
        if "micropython.viper" not in map(ast.unparse, node.decorator_list):
            node.returns = None
            for parameter in node.args.args:
                parameter.annotation = None
        return self.generic_visit(node)


class _TupleReplacer(ast.NodeTransformer):
    """A constant tuple outlives a function that is deleted, and a list does not."""

    def visit_Tuple(self, node: ast.Tuple) -> ast.AST:
        self.generic_visit(node)
        return ast.List(node.elts, node.ctx)


def parse_stripped(source_code: bytes | str, omitted_functions: Collection[str] = ()) -> ast.Module:
    """Return a module without docstrings, types, `const` calls and `omitted_functions`."""
    tree: ast.Module = _Stripper(omitted_functions).visit(ast.parse(source_code))
    return tree


def shorten_local_names(scope: ast.Module | ast.ClassDef, kept_parameters: Collection[str]) -> None:
    """Rename the variables of each function. A nested function shares those of the outer one."""
    for statement in scope.body:
        if isinstance(statement, ast.ClassDef):
            shorten_local_names(statement, kept_parameters)
        elif isinstance(statement, ast.FunctionDef):
            nodes = [node for child in statement.body for node in ast.walk(child)]
            _shorten_function_names([*statement.args.args, *nodes], kept_parameters)


def _shorten_function_names(nodes: list[ast.AST], kept_parameters: Collection[str]) -> None:
    local_names: dict[str, None] = {}
    kept_names = {"self"}
    for node in nodes:
        match node:
            case ast.arg(name) if name in kept_parameters:
                kept_names.add(name)
            case ast.Global(names):
                kept_names.update(names)
            case ast.arg(name) | ast.Name(name, ast.Store()) | ast.ExceptHandler(name=str(name)):
                local_names[name] = None
    renamed = [name for name in local_names if name not in kept_names]
    other_names = {node.id for node in nodes if isinstance(node, ast.Name)}.difference(renamed)
    short_names = (name for name in _LOCAL_NAMES if name not in other_names)
    replacements = {name: next(short_names) for name in renamed}
    replace_names((node for node in nodes if not isinstance(node, ast.Attribute)), replacements)


def choose_short_names(nodes: Collection[ast.AST], kept_names: Collection[str]) -> dict[str, str]:
    """Return a short name for each function, class, global and attribute that a program defines.

    Names are matched without regard to the type of their object. So these are kept as well: a name
    that occurs in a string, as for `getattr`; a single lower-case word, which is likely to be a
    member of a built-in object too; and an exception's name, which is part of its message.

    Args:
        nodes: Every node of the program, after `shorten_local_names`.
        kept_names: The names that other code uses, or that a built-in object has.
    """
    defined_names, excluded_names = set(), set(kept_names)
    for node in nodes:
        match node:
            case (
                ast.FunctionDef(name)
                | ast.ClassDef(name)
                | ast.Name(name, ast.Store())
                | ast.Attribute(ast.Name("self"), name, ast.Store())
            ):
                defined_names.add(name)
            case ast.Constant(str(name)):
                excluded_names.add(name)
    counts = Counter(name for _, _, name in _find_names(nodes))
    short_names = (name for name in _GLOBAL_NAMES if name not in counts)
    return {
        name: next(short_names)
        for name, _ in counts.most_common()
        if name in defined_names
        and name not in excluded_names
        and ("_" in name or name[0].isupper())
        and not name.endswith(("__", "Error"))
    }


def replace_names(nodes: Iterable[ast.AST], replacements: Mapping[str, str]) -> None:
    """Replace the identifiers of `nodes`, in place."""
    for node, field, name in _find_names(nodes):
        setattr(node, field, replacements.get(name, name))


def _find_names(nodes: Iterable[ast.AST]) -> Iterator[tuple[ast.AST, str, str]]:
    for node in nodes:
        if field := _NAME_FIELDS.get(type(node)):
            yield node, field, getattr(node, field)


def unparse_module(tree: ast.Module, keeps_line_numbers: bool) -> bytes:
    """Return the source of `tree`, which is consumed. Blank lines keep statements at `lineno`."""
    statements = _list_statements(tree)
    line_numbers = [getattr(statement, "lineno", 0) for statement in statements]
    for statement in statements:
        statement.lineno = 0  # `unparse` needs the field
        match statement:
            case ast.Assign([ast.Tuple()], ast.Tuple(values)):
                # `unparse` would add parentheses, with which MicroPython allocates the tuple.
                statement.value = ast.Name(", ".join(map(ast.unparse, values)))
    text = ast.unparse(tree)
    target_numbers = {}
    if keeps_line_numbers:
        unparsed_numbers = (statement.lineno for statement in _list_statements(ast.parse(text)))
        target_numbers = dict(zip(unparsed_numbers, line_numbers, strict=True))
    lines: list[str] = []
    for number, line in enumerate(text.split("\n"), 1):
        if line:
            lines += [""] * (target_numbers.get(number, 0) - 1 - len(lines)) + [line]
    return "".join(line + "\n" for line in lines).encode()


def _list_statements(node: ast.AST) -> list[ast.stmt]:
    statements = [node] if isinstance(node, ast.stmt) else []
    for child in ast.iter_child_nodes(node):
        if isinstance(child, ast.stmt | ast.ExceptHandler):
            statements += _list_statements(child)
    return statements
