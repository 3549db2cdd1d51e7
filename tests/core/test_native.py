"""Kernels load as machine code where it is correct, and as bytecode elsewhere."""

import ast
import re
from pathlib import PurePosixPath

import pytest

from motewatch.boards.firmware import read_firmware_sources
from motewatch_core.native import BYTECODE_SUFFIX
from tools.harness.rp2040.build import MICROPYTHON_VERSIONS

KERNEL_SOURCES = {
    name: code for name, code in read_firmware_sources().items() if name.endswith("kernels.py")
}
CORE_KERNEL_SOURCES = {name: code for name, code in KERNEL_SOURCES.items() if "_core/" in name}
SCRIPT = """
import sys
from motewatch_core import native
for package, name in {modules}:
    module = native.load_kernels(name, package)
    assert module is native.load_kernels(name, package)
    assert not hasattr(module, "check_kernels")
print([name for name in sys.modules if "kernels" in name])
"""


def find_loaded_modules(run_script, paths):
    """Load the kernel modules at `paths`, and return the names of those left in memory."""
    modules = [(path.parent.name, path.stem) for path in map(PurePosixPath, paths)]
    return set(ast.literal_eval(run_script(SCRIPT.format(modules=modules))))


def get_module_names(paths, suffix=""):
    return {path.removesuffix(".py").replace("/", ".") + suffix for path in paths}


def test_correct_kernels_load_as_machine_code(unix):
    assert find_loaded_modules(unix.run, KERNEL_SOURCES) == get_module_names(KERNEL_SOURCES)


def test_port_without_native_emitter_loads_bytecode(wasm):
    loaded_modules = find_loaded_modules(wasm.run, CORE_KERNEL_SOURCES)
    assert loaded_modules == get_module_names(CORE_KERNEL_SOURCES, BYTECODE_SUFFIX)


@pytest.mark.parametrize("statement", [b"return 0", b"raise ValueError()"])
def test_each_wrong_kernel_is_replaced_by_bytecode(unix, statement):
    for path, source in CORE_KERNEL_SOURCES.items():
        for kernel in re.finditer(rb"(?s)@micropython.viper\n.*?\) -> \w+:\n", source):
            prefix, body = source[: kernel.end()], source[kernel.end() :]
            files = {path: prefix + b"    if __name__: " + statement + b"\n" + body}
            loaded_modules = find_loaded_modules(lambda text, f=files: unix.run(text, f), [path])
            assert loaded_modules == get_module_names([path], BYTECODE_SUFFIX), kernel[0]


def select_files(paths):
    """Return the board files that loading the kernel modules at `paths` needs."""
    endings = ("__init__.py", "/native.py", "/viper.py")
    prefixes = tuple(path.removesuffix(".py") for path in paths)
    return {
        name: code
        for name, code in read_firmware_sources().items()
        if name.endswith(endings) or name.startswith(prefixes)
    }


@pytest.mark.parametrize("version", MICROPYTHON_VERSIONS)
def test_rp2040_loads_every_kernel_as_machine_code(emulated_pico, version):
    board = emulated_pico(version)
    board.write_files(select_files(KERNEL_SOURCES))
    assert find_loaded_modules(board.run_script, KERNEL_SOURCES) == get_module_names(KERNEL_SOURCES)


@pytest.mark.parametrize(("version", "suffix"), [("1.25.0", ""), ("1.26.1", BYTECODE_SUFFIX)])
def test_known_answers_detect_real_miscompilation(emulated_pico, version, suffix):
    paths = [path for path, source in CORE_KERNEL_SOURCES.items() if b"[0 + i]" in source]
    unprotected_files = {path: KERNEL_SOURCES[path].replace(b"[0 + i]", b"[i]") for path in paths}
    board = emulated_pico(version)
    board.write_files(select_files(paths) | unprotected_files)
    assert len(paths) >= 4
    assert find_loaded_modules(board.run_script, paths) == get_module_names(paths, suffix)
