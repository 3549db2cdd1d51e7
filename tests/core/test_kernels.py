"""Every kernel module of the core and the firmware follows the rules in `motewatch_core.viper`."""

import ast
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
KERNEL_PATHS = [*ROOT.glob("shared/*/*kernels.py"), *ROOT.glob("firmware/*/*kernels.py")]
REGISTER_LOCAL_COUNT = 3

for_each_kernel_module = pytest.mark.parametrize("path", KERNEL_PATHS, ids=lambda path: path.stem)


def find_kernels(source):
    return [
        node
        for node in ast.walk(ast.parse(source))
        if isinstance(node, ast.FunctionDef)
        and "micropython.viper" in map(ast.unparse, node.decorator_list)
    ]


def find_miscompiled_subscripts(source):
    """Return each subscript whose index MicroPython 1.26 and 1.27 would shift in its register."""
    subscripts = []
    for kernel in find_kernels(source):
        nodes = list(ast.walk(kernel))
        types = {arg.arg: ast.unparse(arg.annotation or arg) for arg in kernel.args.args}
        names = [node for node in nodes if isinstance(node, ast.Name)]
        names.sort(key=lambda name: (name.lineno, name.col_offset))
        assigned = [name.id for name in names if isinstance(name.ctx, ast.Store)]
        register_locals = list(dict.fromkeys([*types, *assigned]))[:REGISTER_LOCAL_COUNT]
        subscripts += [
            ast.unparse(node)
            for node in nodes
            if isinstance(node, ast.Subscript)
            and ast.unparse(node.slice) in register_locals
            and types.get(ast.unparse(node.value)) not in ("ptr8", "object")
        ]
    return subscripts


def find_unbounded_loops(source):
    """Return each loop condition that an index can step over, so that the loop never ends."""

    def has_inequality(condition):
        inequalities = ast.Lt | ast.LtE | ast.Gt | ast.GtE
        return any(isinstance(node, inequalities) for node in ast.walk(condition))

    return [
        ast.unparse(node.test)
        for kernel in find_kernels(source)
        for node in ast.walk(kernel)
        if isinstance(node, ast.While) and not has_inequality(node.test)
    ]


def test_checks_find_offending_kernel():
    source = """
@micropython.viper
def copy(i: int, x: ptr16):
    j = k = 0
    while i - 8:
        x[j] = x[i] + x[i + 0] + x[k]
    while i < 8:
        pass
"""
    assert sorted(find_miscompiled_subscripts(source)) == ["x[i]", "x[j]"]
    assert find_unbounded_loops(source) == ["i - 8"]


@for_each_kernel_module
def test_no_pointer_is_indexed_by_register_local(path):
    assert find_kernels(path.read_text())
    assert find_miscompiled_subscripts(path.read_text()) == []


@for_each_kernel_module
def test_loops_end_on_inequality(path):
    assert find_unbounded_loops(path.read_text()) == []


@for_each_kernel_module
def test_known_answer_test_uses_every_kernel(path):
    definitions = {getattr(node, "name", None): node for node in ast.parse(path.read_text()).body}
    assert "check_kernels" in definitions
    used_names = {getattr(node, "id", None) for node in ast.walk(definitions["check_kernels"])}
    for name in (used_names & definitions.keys()) - {None}:  # a plain function may call kernels
        used_names |= {getattr(node, "id", None) for node in ast.walk(definitions[name])}
    assert {kernel.name for kernel in find_kernels(path.read_text())} <= used_names
