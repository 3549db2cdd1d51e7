"""Links MicroPython modules into a program that takes less heap and behaves the same.

A loaded module costs a board about 400 bytes, and each name about 25. So the linker joins the
modules that every design loads, inlines integer constants, shortens names, and moves start-up code
to a module that the board can unload. docs/image-format.md describes the result.
"""

import ast
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

from motewatch.boards.minify import (
    TreeTransformer,
    choose_short_names,
    parse_stripped,
    replace_names,
    shorten_local_names,
    unparse_module,
)

SETUP_MODULE = "motewatch_core.setup_code"
_SOURCE_MAP_NAME = "SOURCE_MAP"
_INTEGER_NODE_TYPES = (ast.BinOp, ast.UnaryOp, ast.operator, ast.unaryop)


@dataclass(frozen=True)
class LinkSettings:
    """How a program is linked. Modules are given by their dotted names.

    Attributes:
        joined_modules: In order of dependency. The result has the name of the last one.
        aliased_modules: The joined modules that images name, which must stay importable.
        kept_names: The identifiers that code outside the program uses. The public top-level names
            of the modules that are not joined are kept too.
        kept_parameters: The parameters that code outside the program passes by keyword.
        omitted_functions: The functions and methods that the program never calls.
        compile_time_modules: Modules whose names only MicroPython's compiler reads.
        setup_functions: The functions and methods of `joined_modules` that only start-up calls,
            as "name" or "Class.name". They move to SETUP_MODULE.
    """

    joined_modules: Sequence[str]
    kept_names: Collection[str]
    aliased_modules: Collection[str] = ()
    kept_parameters: Collection[str] = ()
    omitted_functions: Collection[str] = ()
    compile_time_modules: Collection[str] = ()
    setup_functions: Collection[str] = ()


class LinkedProgram:
    """The result of linking `sources`, which maps dotted module names to source code.

    With `keeps_line_numbers`, a statement's line is its line in the source, plus the lengths of any
    modules that are joined before it. A global SOURCE_MAP is set to their "name:length" entries.

    Attributes:
        modules: The linked source code, by dotted module name.
        short_names: The replacement of each name that was shortened.
    """

    def __init__(
        self, sources: Mapping[str, bytes], settings: LinkSettings, keeps_line_numbers: bool
    ) -> None:
        self.settings = settings
        self.main_module = settings.joined_modules[-1]
        trees = {
            name: parse_stripped(source_code, settings.omitted_functions)
            for name, source_code in sources.items()
            if name not in settings.compile_time_modules
        }
        kept_parameters = {*settings.kept_parameters} | {
            node.arg for node in _list_nodes(trees) if isinstance(node, ast.keyword) and node.arg
        }
        for tree in trees.values():
            shorten_local_names(tree, kept_parameters)
        self.constants: dict[str, dict[str, int]] = {}
        for name in trees:
            self._extract_constants(name, trees)
        for name, tree in trees.items():
            _resolve_references(self, tree, name)
        self._restore_constants(trees)
        line_counts = {name: sources[name].count(b"\n") for name in settings.joined_modules}
        trees[self.main_module] = _join_modules(trees, line_counts)
        for name in settings.aliased_modules:
            alias = f"sys.modules[{name!r}] = sys.modules[__name__]"
            trees[self.main_module].body += ast.parse(alias).body
        kept_names = {*settings.kept_names, *kept_parameters} | {
            name
            for module, tree in trees.items()
            if module != self.main_module
            for name in _list_bound_names(tree.body)
            if not name.startswith("_")
        }
        self._move_setup_functions(trees[self.main_module], trees[SETUP_MODULE])
        nodes = _list_nodes(trees)
        module_names = {part for name in sources for part in name.split(".")}
        self.short_names = choose_short_names(nodes, kept_names | module_names)
        replace_names(nodes, self.short_names)
        self.modules = {
            name: unparse_module(tree, keeps_line_numbers) for name, tree in trees.items()
        }

    def link_script(self, script: str) -> str:
        """Return code that is written against the source, for a board with the linked program."""
        tree = ast.parse(script)
        _resolve_references(self, tree, "")
        replace_names(ast.walk(tree), self.short_names)
        return unparse_module(tree, keeps_line_numbers=True).decode()

    def _extract_constants(self, name: str, trees: Mapping[str, ast.Module]) -> dict[str, int]:
        """Delete a module's upper-case integers. Return them, and those that it imports."""
        if name in self.constants or name not in trees:
            return self.constants.get(name, {})
        constants = self.constants[name] = {}
        for statement in list(trees[name].body):
            match statement:
                case ast.ImportFrom(str(module), aliases):
                    values = self._extract_constants(module, trees)
                    constants |= {a.name: values[a.name] for a in aliases if a.name in values}
                case ast.Assign([ast.Name(target)], value) if target.isupper() and all(
                    _is_integer_node(node, constants) for node in ast.walk(value)
                ):
                    constants[target] = eval(ast.unparse(value), {}, constants)
                    trees[name].body.remove(statement)
        return constants

    def _restore_constants(self, trees: Mapping[str, ast.Module]) -> None:
        """Define the constants that are read from a module that is known only at run time."""
        attributes = {node.attr for node in _list_nodes(trees) if isinstance(node, ast.Attribute)}
        for module, constants in self.constants.items():
            for name in sorted(attributes.intersection(constants)):
                trees[module].body += ast.parse(f"{name} = {constants[name]}").body

    def _move_setup_functions(self, main: ast.Module, setup: ast.Module) -> None:
        moved: list[ast.stmt] = []

        def move_functions(scope: ast.Module | ast.ClassDef, owner: str) -> None:
            for statement in list(scope.body):
                if isinstance(statement, ast.ClassDef):
                    move_functions(statement, statement.name)
                elif isinstance(statement, ast.FunctionDef) and any(
                    name in self.settings.setup_functions
                    for name in (statement.name, f"{owner}.{statement.name}")
                ):
                    scope.body.remove(statement)
                    call = f"attach_function({statement.name}, {owner})"
                    moved.extend((statement, *ast.parse(call).body))

        move_functions(main, f"sys.modules[{self.main_module!r}]")
        used_names = {node.id for node in ast.walk(ast.Module(moved)) if isinstance(node, ast.Name)}
        names = used_names.intersection(_list_bound_names(main.body) + _list_imported_names(main))
        setup.body += [_build_import(self.main_module, sorted(names)), *moved]


class _ReferenceResolver(TreeTransformer):
    """Inlines constants, and redirects references to the joined modules."""

    def __init__(self, program: LinkedProgram, module: str) -> None:
        self.program = program
        self.is_joined = module in program.settings.joined_modules
        self.constants = dict(program.constants.get(module, {}))
        self.module_aliases: dict[str, str] = {}  # of the joined modules that it imports
        self.member_names: set[str] = set()  # that it takes from those

    def visit_ImportFrom(self, node: ast.ImportFrom) -> ast.AST | None:
        settings, module = self.program.settings, node.module or ""
        constants = self.program.constants.get(module, {})
        aliases = []
        for alias in node.names:
            if f"{module}.{alias.name}" in settings.joined_modules:
                self.module_aliases[alias.name] = f"{module}.{alias.name}"
            elif alias.name in constants:
                self.constants[alias.name] = constants[alias.name]
            elif alias.name != "const" and module not in settings.compile_time_modules:
                aliases.append(alias)
        if module in settings.joined_modules:
            if self.is_joined:
                return None
            node.module = self.program.main_module
        node.names = aliases
        return node if aliases else None

    def visit_Name(self, node: ast.Name) -> ast.AST:
        return ast.Constant(self.constants[node.id]) if node.id in self.constants else node

    def visit_Attribute(self, node: ast.Attribute) -> ast.AST:
        match node.value:
            case ast.Name(alias) if module := self.module_aliases.get(alias):
                if (value := self.program.constants[module].get(node.attr)) is not None:
                    return ast.Constant(value)
                self.member_names.add(node.attr)
                return ast.Name(node.attr, node.ctx)
            case ast.Name("kernels") if node.attr.isupper():  # a result of `load_kernels`
                (value,) = {
                    constants[node.attr]
                    for module, constants in self.program.constants.items()
                    if module.endswith("kernels") and node.attr in constants
                }
                return ast.Constant(value)
        return self.generic_visit(node)


def _resolve_references(program: LinkedProgram, tree: ast.Module, module: str) -> None:
    resolver = _ReferenceResolver(program, module)
    resolver.visit(tree)
    if resolver.member_names and not resolver.is_joined:
        tree.body.insert(0, _build_import(program.main_module, sorted(resolver.member_names)))


def _join_modules(trees: dict[str, ast.Module], line_counts: Mapping[str, int]) -> ast.Module:
    """Remove the modules of `line_counts` from `trees`, and return their concatenation."""
    source_map = " ".join(f"{name}:{count}" for name, count in line_counts.items())
    statements, line_offset = [], 0
    for name, line_count in line_counts.items():
        statements += ast.increment_lineno(trees.pop(name), line_offset).body
        line_offset += line_count
    for statement in statements:
        match statement:
            case ast.Assign([ast.Name(name)]) if name == _SOURCE_MAP_NAME:
                statement.value = ast.Constant(source_map.replace("motewatch_", ""))
    name_counts = Counter(_list_bound_names(statements))
    if duplicates := [name for name, count in name_counts.items() if count > 1]:
        raise ValueError(f"the joined modules define {duplicates} more than once")
    return ast.Module(statements)


def _is_integer_node(node: ast.AST, constants: Collection[str]) -> bool:
    match node:
        case ast.Constant(value):
            return type(value) is int
        case ast.Name(name):
            return name in constants
    return isinstance(node, (ast.Load, *_INTEGER_NODE_TYPES))


def _list_nodes(trees: Mapping[str, ast.Module]) -> list[ast.AST]:
    return [node for tree in trees.values() for node in ast.walk(tree)]


def _list_bound_names(statements: Sequence[ast.stmt]) -> list[str]:
    """Return the names that `statements` bind by a definition or a simple assignment."""
    names = []
    for statement in statements:
        match statement:
            case ast.FunctionDef(name) | ast.ClassDef(name) | ast.Assign([ast.Name(name)]):
                names.append(name)
    return names


def _list_imported_names(tree: ast.Module) -> list[str]:
    imports = [node for node in tree.body if isinstance(node, ast.Import | ast.ImportFrom)]
    return [alias.name for node in imports for alias in node.names]


def _build_import(module: str, names: Sequence[str]) -> ast.ImportFrom:
    return ast.ImportFrom(module, [ast.alias(name) for name in names], 0)
