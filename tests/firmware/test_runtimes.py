"""Every kind of design gives the same decisions on CPython, on MicroPython and as machine code."""

import json
from array import array
from pathlib import Path

import numpy as np
import pytest

import motewatch as api
from motewatch.boards.library_files import build_core_files, link_library
from motewatch.playback.detector_config import build_detector_config
from motewatch_core import image, native
from motewatch_core.detector import Detector
from tests.specs import LEVEL_ALARM, VARIANCE_TEST, replace_tables
from tools.harness.processor import ARCHITECTURES, Processor
from tools.harness.rp2040.build import MICROPYTHON_VERSIONS

EXAMPLES = Path(api.__file__).with_name("examples")
SPECS = {
    "alarm": LEVEL_ALARM,
    "any change": replace_tables(LEVEL_ALARM, fault=None),
    "test": VARIANCE_TEST,
    "graded": EXAMPLES / "motor_test.toml",
    "monitor": EXAMPLES / "supply_monitor.toml",
    "estimator": {
        "kind": "estimator",
        "sensor": {"bits": 12, "range": [-5.0, 11.0], "rate_hz": 100},
        "model": {"family": "normal", "sigma": 1.0},
        "parameter": {"interval": [0.0, 6.0]},
        "goal": {"epsilon": 1.5},
    },
}
EXTRACTORS = [("mean", 8, 4), ("difference", 2, 0), ("absolute_difference", 2, 5), ("spread", 4, 7)]

# The same source runs everywhere. Outcomes go to a preallocated array, so that it can run with
# the heap locked.
RUN_CASE = """
def run_case(case, load_kernels, lock_heap, unlock_heap):
    codes, row_count = case["codes"], 50
    outcomes, length = array("i", bytes(8 * len(codes))), [0]
    def record_outcome(detector, outcome):
        outcomes[length[0]], outcomes[length[0] + 1] = detector.sample_count, outcome
        length[0] += 2
    detector = Detector(case["config"], record_outcome, row_count, load_kernels)
    size = row_count * detector.channel_count
    blocks = [codes[start : start + size] for start in range(0, len(codes), size)]
    lock_heap()
    for block in blocks:
        detector.feed(block, row_count)
        assert -1 <= detector.algorithm.get_evidence_percent() <= 100
    unlock_heap()
    return list(outcomes[: length[0]])
"""
MICROPYTHON_SCRIPT = f"""
import json
from array import array
from micropython import heap_lock, heap_unlock
from motewatch_core import image, native
from motewatch_core.detector import Detector
{RUN_CASE}
for name, case in image.unpack(open("cases.bin", "rb").read()).items():
    print(json.dumps([name, run_case(case, native.load_kernels, heap_lock, heap_unlock)]))
"""


def run_case(case, load_kernels):
    scope = {"array": array, "Detector": Detector}
    exec(RUN_CASE, scope)
    return scope["run_case"](case, load_kernels, int, int)


def generate_codes(rng, normal_mean, channel_count=1):
    """Return 1,000 rows of codes: normal, uniform, high, stuck, and then normal again."""
    normal = rng.normal(normal_mean, 8, (400, channel_count))
    uniform = rng.integers(0, 4096, (200, channel_count))
    high = rng.normal(3000, 500, (160, channel_count))
    codes = np.concatenate([normal, uniform, high, np.full_like(high[:40], 4095), normal[:200]])
    return array("H", codes.clip(0, 4095).astype(np.uint16).tobytes())


@pytest.fixture(scope="module")
def cases():
    rng = np.random.default_rng(0)
    normal_means = {"alarm": 820, "any change": 820, "graded": 980}
    cases = {
        name: {
            "config": build_detector_config(api.design(spec)),
            "codes": generate_codes(rng, normal_means.get(name, 2048)),
        }
        for name, spec in SPECS.items()
    }
    assert cases["graded"]["config"]["step"]["tables"][0]["kernels"] == "graded_kernels"
    # The estimator accepts any feature code, and its decision depends on each.
    config = cases["estimator"]["config"]
    for name, block_length, shift in EXTRACTORS:
        changes = {
            "front_end": {"name": name, "block": block_length, "shift": shift},
            "scale": config["scale"] | {"offsets": [0.0] * 2},
            "stuck_after": 30,
        }
        if name == "difference":
            changes["step"] = config["step"] | {"origin": 32768 - 2048}
        cases[name] = {"config": config | changes, "codes": generate_codes(rng, 1000, 2)}
    return cases


@pytest.fixture(scope="module")
def expected(cases):
    outcomes_by_case = {name: run_case(case, native.load_kernels) for name, case in cases.items()}
    assert all(len(set(outcomes[1::2])) > 1 for outcomes in outcomes_by_case.values())
    return outcomes_by_case


def test_micropython_matches_cpython_with_heap_locked(interpreter, cases, expected):
    output = interpreter.run(MICROPYTHON_SCRIPT, {"cases.bin": image.pack(cases)})
    assert dict(map(json.loads, output.splitlines())) == expected


@pytest.mark.parametrize("architecture", ARCHITECTURES)
def test_machine_code_matches_cpython(architecture, cases, expected):
    load_kernels = Processor(architecture).load_kernels
    for name, case in cases.items():
        assert run_case(case, load_kernels) == expected[name], name


@pytest.mark.parametrize("version", MICROPYTHON_VERSIONS)
def test_rp2040_machine_code_matches_cpython(emulated_pico, version, cases, expected):
    native_files = {  # no fallback is possible without the bytecode copies
        name: content
        for name, content in build_core_files().items()
        if native.BYTECODE_SUFFIX not in name
    }
    board = emulated_pico(version, files=native_files | {"cases.bin": image.pack(cases)})
    script = link_library().link_script("import motewatch_core.setup_code" + MICROPYTHON_SCRIPT)
    outcomes_by_case = dict(map(json.loads, board.run_script(script).splitlines()))
    assert outcomes_by_case == expected


def test_alarm_takes_at_most_59_instructions_per_sample(cases):
    processor = Processor("armv6m").count_instructions()
    detector = Detector(cases["alarm"]["config"], print, 400, processor.load_kernels)
    detector.feed(cases["alarm"]["codes"], 400)
    assert 20 < processor.instruction_count / 400 <= 59
