"""The code that goes on a board: the core, the firmware, and the user's sensor files."""

import hashlib
import json
import subprocess
import tempfile
from collections.abc import Iterable
from functools import cache
from importlib.util import find_spec
from pathlib import Path

import mpy_cross

from motewatch.boards.linker import LinkedProgram, LinkSettings
from motewatch.boards.sampling import get_module_name
from motewatch.common.errors import InputError
from motewatch.schema.signal import Source
from motewatch_core.native import BYTECODE_SUFFIX

Files = dict[str, bytes]
"""Contents by their path on a board."""

PACKAGES = ("motewatch_core", "motewatch_node")
NETWORK_FILE = "network.json"  # its presence makes a board a Wi-Fi node
SLEEP_FILE = "sleep.json"  # its presence makes a board sleep between samples
MAX_SENSOR_BYTES = 1 << 20  # of a sensor file and its drivers together
_RELEASED_MAIN_DIGESTS = ("66385fb8ef6df1d5",)  # 0.1.0
_SCRIPT_NAMES = ("main", "installer")  # firmware modules that are executed, not imported
_LIBRARY_MODULES = ("library", "blocks", "deferral", "deferral_kernels", "bytecode_copy")
_JOINED_CORE_MODULES = (
    "integers", "native", "text_buffer", "wire", "labels", "quantizer", "algorithm", "detector",
    "image", "feature_pipeline",
)  # fmt: skip
_JOINED_NODE_MODULES = (
    "errors", "node_id", "outbox", "transport_serial", "protocol", "sample_clock", "sampler",
    "sampler_factory", "snapshots", "node",
)  # fmt: skip
LINK_SETTINGS = LinkSettings(
    joined_modules=[
        *(f"motewatch_core.{name}" for name in _JOINED_CORE_MODULES),
        *(f"motewatch_node.{name}" for name in _JOINED_NODE_MODULES),
    ],
    kept_names=(
        *("alarm_pin", "watchdog_ms"),  # which the host of any release reads
        *("CHANNEL_COUNT", "BUFFER_ROWS", "start_sampling", "read_block"),  # of a user's sensor
        *("SensorExhausted", "run_step"),  # for the virtual board
        "stream_samples",  # `record` calls it
    ),
    omitted_functions=("pack", "scale_value", "call_with_setup_code"),
    compile_time_modules=("motewatch_core.viper",),
    setup_functions=(
        "__init__", "_create_node", "create_protocol", "load_node_id", "_build_designs", "unpack",
        "_decode_arrays", "create_samplers", "get_block_length", "attach_detectors",
        "Detector.reset_state", "_reset_counters",
        "set_firmware_version", "set_detectors", "load_stage_kernel",
    ),
)  # fmt: skip


def find_package_directory(package: str) -> Path:
    """Return the directory of a MicroPython package, which the host cannot import."""
    spec = find_spec(package)
    assert spec and spec.origin
    return Path(spec.origin).parent


def read_script(name: str) -> bytes:
    """Return the source of a firmware module, to execute it in the REPL or as main.py."""
    return (find_package_directory("motewatch_node") / f"{name}.py").read_bytes()


def compute_digest(content: bytes) -> str:
    """Return the digest that the installer computes for a file with this content."""
    return hashlib.sha256(content).hexdigest()[:16]


def is_generated_main(digest: str) -> bool:
    """Return True if `digest` is that of the main.py of this or an earlier release."""
    return digest in (compute_digest(read_script("main")), *_RELEASED_MAIN_DIGESTS)


def read_modules(package: str) -> dict[str, bytes]:
    """Return the source code of a package and its importable modules, by dotted name."""
    return {
        f"{package}.{path.stem}".removesuffix(".__init__"): path.read_bytes()
        for path in sorted(find_package_directory(package).glob("*.py"))
        if path.stem not in _SCRIPT_NAMES
    }


def build_source_files(modules: dict[str, bytes]) -> Files:
    """Return the files of `modules`, with a copy of the kernels for ports without viper."""
    files = {}
    for name, source_code in modules.items():
        path = name.replace(".", "/") if "." in name else f"{name}/__init__"
        files[f"{path}.py"] = source_code
        if name.endswith("kernels"):
            files[f"{path}{BYTECODE_SUFFIX}.py"] = source_code.replace(b"@micropython.viper", b"")
    return files


def read_firmware_sources() -> Files:
    """Return the files of the core and the firmware, not linked."""
    return build_source_files(read_modules("motewatch_core") | read_modules("motewatch_node"))


@cache
def link_firmware() -> LinkedProgram:
    """Return the firmware. It does not depend on the designs, which Wi-Fi can replace."""
    modules = read_modules("motewatch_core") | read_modules("motewatch_node")
    for name in _LIBRARY_MODULES:
        del modules[f"motewatch_core.{name}"]
    modules["motewatch_core"] = b""
    return LinkedProgram(modules, LINK_SETTINGS, keeps_line_numbers=True)


def link_script(script: str) -> str:
    """Return `script`, which uses the names of the firmware's source, as a board must get it."""
    return link_firmware().link_script(script)


@cache
def compile_firmware() -> Files:
    """Return the linked firmware as bytecode, which loads faster and in less memory.

    The kernels stay source: machine code would fit one processor and one MicroPython only.
    """
    files = {}
    for name, source_code in build_source_files(link_firmware().modules).items():
        if name.endswith("kernels.py"):
            files[name] = source_code
        else:
            files[name.removesuffix(".py") + ".mpy"] = _compile_module(name, source_code)
    return files


def build_firmware_files(board_mpy_version: int) -> Files:
    """Return bytecode if mpy-cross emits `board_mpy_version`, and otherwise source.

    The second byte of a .mpy file is its version. Sub-versions affect only native code.
    """
    files = compile_firmware()
    if files["motewatch_node/node.mpy"][1] == board_mpy_version:
        return files
    return build_source_files(link_firmware().modules)


def merge_files(firmware_files: Files, extra_files: Files) -> Files:
    """Return both sets of files, without the Wi-Fi and sleep modules that the node does not use.

    A node in deep sleep gets only the kernels' bytecode, or it would compile them at each wake.
    """
    is_deep = SLEEP_FILE in extra_files and json.loads(extra_files[SLEEP_FILE])["mode"] == "deep"
    return {
        name: content
        for name, content in firmware_files.items()
        if (NETWORK_FILE in extra_files or not name.startswith("motewatch_node/wifi_"))
        and (SLEEP_FILE in extra_files or not name.startswith("motewatch_node/sleep_"))
        and not (is_deep and name.endswith("kernels.py"))
    } | extra_files


def _compile_module(name: str, source_code: bytes) -> bytes:
    with tempfile.TemporaryDirectory() as directory:
        output_path = Path(directory, "module.mpy")  # on Windows, stdout would expand line feeds
        process = mpy_cross.run("-s", name, "-o", str(output_path), "-", stdin=subprocess.PIPE)
        process.communicate(source_code)
        if process.returncode:
            raise subprocess.CalledProcessError(process.returncode, "mpy-cross")
        return output_path.read_bytes()


def read_sensor_files(sensors: Iterable[Source]) -> Files:
    """Return the users' files with a `read()`, and their drivers: files or packages."""
    paths: list[tuple[str, Path]] = []
    for source in sensors:
        if source.file:
            paths.append((f"{get_module_name(source)}.py", source.file))
        for driver in source.drivers:
            driver_paths = sorted(driver.rglob("*py")) if driver.is_dir() else [driver]
            paths += [(path.relative_to(driver.parent).as_posix(), path) for path in driver_paths]
    files: Files = {}
    for name, path in paths:
        content = _read_sensor_file(path, MAX_SENSOR_BYTES - sum(map(len, files.values())))
        if name.split("/")[0] in (*PACKAGES, "image.bin"):
            raise InputError(f"{path}: this name is reserved by the firmware; rename it")
        if files.setdefault(name, content) != content:
            raise InputError(f"{path}: another sensor file or driver has this name; rename one")
    return files


def _read_sensor_file(path: Path, max_bytes: int) -> bytes:
    try:
        with path.open("rb") as file:
            content = file.read(max_bytes + 1)
    except OSError as error:
        raise InputError(
            f"the sensor needs {path.absolute()}: {error.strerror}. If it has moved, name it with"
            " --sensor, and its drivers with --with"
        ) from None
    if len(content) > max_bytes:
        raise InputError(f"{path}: sensor files must total at most {MAX_SENSOR_BYTES >> 20} MiB")
    # MicroPython parses a UTF-8 byte order mark, which Windows editors add, as part of a name.
    return content.removeprefix(b"\xef\xbb\xbf") if path.suffix == ".py" else content
