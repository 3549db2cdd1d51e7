"""The linked firmware: its start-up code, its names and the locations in its error messages."""

import ast
import re

import pytest

import motewatch as api
from motewatch.boards import firmware
from motewatch.boards.linker import SETUP_MODULE
from tests.specs import LEVEL_ALARM
from tools.check_firmware import PORTS, STUBS_VERSION
from tools.harness.packages import install_python_package
from tools.harness.stand_ins import HARDWARE, build_image_files

ERROR_SCRIPT = """
from motewatch_node.errors import format_exception
node = start(int)
for _ in range(2):  # the second time, with start-up code that was loaded again
    assert "motewatch_core.setup_code" not in sys.modules
    for function, arguments in (node.detectors[0].feed, (b"", -1)), (node.load_image, ("none",)):
        try:
            function(*arguments)
        except Exception as error:
            print(format_exception(error))
    node.load_image(".")
    node.start_sampling()
"""


@pytest.mark.parametrize("mpy_version", [6, 0], ids=["bytecode", "source"])
def test_error_names_the_source_line(unix, mpy_version):
    script = firmware.link_script(HARDWARE + ERROR_SCRIPT)
    files = build_image_files([api.design(LEVEL_ALARM)])
    output = unix.run(script, files, firmware.build_firmware_files(mpy_version))
    sources = firmware.read_modules("motewatch_core") | firmware.read_modules("motewatch_node")
    lines = [
        sources[module].decode().split("\n")[int(number) - 1].strip()
        for module, number in re.findall(r"\((\S+), line (\d+)\)\n", output)
    ]
    assert lines == ["raise ValueError(", 'with open(directory + "/image.bin", "rb") as file:'] * 2


def test_only_start_up_calls_code_that_is_unloaded():
    program = firmware.link_firmware()
    setup_names = {
        node.name
        for node in ast.parse(program.modules[SETUP_MODULE]).body
        if isinstance(node, ast.FunctionDef)
    }
    tree = ast.parse(program.modules[program.main_module])
    class_names = {node.name for node in tree.body if isinstance(node, ast.ClassDef)}
    callers = {
        function.name
        for function in ast.walk(tree)
        if isinstance(function, ast.FunctionDef)
        for call in ast.walk(function)
        if isinstance(call, ast.Call)
        and ast.unparse(call.func).split(".")[-1] in setup_names | class_names
    }
    assert callers == {"main", program.short_names["load_image"], "start_sampling"}


@pytest.mark.parametrize("port", PORTS)
def test_no_name_of_a_built_in_module_is_shortened(port):
    sources = b"".join(firmware.read_firmware_sources().values()).decode()
    modules = set(re.findall(r"(?m)(?:^\s*(?:import|from) |__import__\(\")(\w+)", sources))
    stubs_directory = install_python_package(f"micropython-{port}-stubs", STUBS_VERSION)
    text = "".join(
        path.read_text()
        for module in modules - {"typing", "collections"}
        for pattern in (f"{module}.pyi", f"{module}/*.pyi", f"stdlib/{module}/__init__.pyi")
        for path in stubs_directory.glob(pattern)
    )
    built_in_names = set(re.findall(r"(?m)^ *(?:def |class )?([a-zA-Z]\w*)(?:\(|: )", text))
    assert "read_u16" in built_in_names
    assert not built_in_names & firmware.link_firmware().short_names.keys()
