"""Kernels compiled by mpy-cross for a board's processor, and run in the Unicorn emulator."""

import inspect
import io
import re
import struct
import tempfile
from array import array
from collections.abc import Iterator
from functools import cache, partial
from pathlib import Path
from types import FunctionType, SimpleNamespace
from typing import Self

import mpy_cross
import unicorn
from unicorn import arm_const, riscv_const

from motewatch_core import native

ARCHITECTURES = ("armv6m", "armv7emsp", "rv32imc")  # RP2040; RP2350; ESP32-C3
_VIPER_CODE_KIND = 2
_CODE_ADDRESS, _RUNTIME_ADDRESS, _RETURN_ADDRESS = 0x1000, 0x8000, 0x9000
_RAM_ADDRESS, _RAM_BYTES = 0x2000_0000, 1 << 21
_TABLE_BYTES = 1024
_MAX_INSTRUCTIONS = 50_000_000


class _MpyReader:
    """Parses enough of the .mpy format, version 6, to find the machine code."""

    def __init__(self, data: bytes) -> None:
        self.file = io.BytesIO(data)
        magic, version, features, _ = self.file.read(4)
        assert (magic, version) == (ord("M"), 6)
        if features & 0x40:
            self.read_varint()  # architecture flags
        name_count, constant_count = self.read_varint(), self.read_varint()
        for _ in range(name_count):
            length = self.read_varint()
            self.file.read(0 if length & 1 else (length >> 1) + 1)
        for _ in range(constant_count):
            self.skip_constant()

    def read_varint(self) -> int:
        value, byte = 0, 0x80
        while byte & 0x80:
            (byte,) = self.file.read(1)
            value = value << 7 | byte & 0x7F
        return value

    def skip_constant(self) -> None:
        (kind,) = self.file.read(1)
        if kind == 10:  # a tuple
            for _ in range(self.read_varint()):
                self.skip_constant()
        elif kind >= 5:  # str and bytes are zero-terminated; numbers are not
            self.file.read(self.read_varint() + (kind <= 6))

    def read_viper_functions(self) -> Iterator[bytes]:
        header = self.read_varint()
        code = self.file.read(header >> 3)
        if header & 3 == _VIPER_CODE_KIND:
            self.read_varint()  # scope flags
            yield code
        for _ in range(self.read_varint() if header & 4 else 0):
            yield from self.read_viper_functions()


@cache
def compile_kernels(module_name: str, architecture: str) -> dict[str, bytes]:
    """Return the machine code of each function of a kernel module of the core."""
    module = native.load_kernels(module_name)
    with tempfile.TemporaryDirectory() as directory:
        target = Path(directory, "kernels.mpy")
        assert mpy_cross.run(f"-march={architecture}", module.__file__, "-o", target).wait() == 0
        codes = list(_MpyReader(target.read_bytes()).read_viper_functions())
    names = re.findall(r"@micropython\.viper\ndef (\w+)", inspect.getsource(module))
    return dict(zip(names, codes, strict=True))


class Processor:
    """An emulated processor of one of ARCHITECTURES."""

    def __init__(self, architecture: str) -> None:
        self.architecture = architecture
        self.instruction_count = 0
        self.thumb_bit = int(architecture.startswith("arm"))
        if self.thumb_bit:
            self.cpu = unicorn.Uc(unicorn.UC_ARCH_ARM, unicorn.UC_MODE_THUMB)
            model = "M0" if architecture == "armv6m" else "M4"
            self.cpu.ctl_set_cpu_model(getattr(arm_const, f"UC_CPU_ARM_CORTEX_{model}"))
            names = ("R0", "R1", "R2", "R3", "SP", "LR")
            self.registers = [getattr(arm_const, f"UC_ARM_REG_{name}") for name in names]
        else:
            self.cpu = unicorn.Uc(unicorn.UC_ARCH_RISCV, unicorn.UC_MODE_RISCV32)
            names = ("A0", "A1", "A2", "A3", "SP", "RA")
            self.registers = [getattr(riscv_const, f"UC_RISCV_REG_{name}") for name in names]
        self.cpu.mem_map(0, 2 * _RUNTIME_ADDRESS)
        self.cpu.mem_map(_RAM_ADDRESS, _RAM_BYTES)
        self._install_runtime()

    def count_instructions(self) -> Self:
        """Start adding to `instruction_count`, which slows the emulation."""

        def count_instruction(*_: object) -> None:
            self.instruction_count += 1

        self.cpu.hook_add(unicorn.UC_HOOK_CODE, count_instruction)
        return self

    def load_kernels(self, module_name: str) -> SimpleNamespace:
        """Replace `motewatch_core.native.load_kernels`, with kernels that run on this processor."""
        codes = compile_kernels(module_name, self.architecture)
        namespace = vars(native.load_kernels(module_name)).copy()
        for name, member in namespace.items():
            if name in codes:
                namespace[name] = partial(self._call_kernel, codes[name])
            elif inspect.isfunction(member):  # it runs on the host, and calls the emulated kernels
                namespace[name] = FunctionType(member.__code__, namespace)
        return SimpleNamespace(namespace)

    def _install_runtime(self) -> None:
        # A function finds MicroPython's routines through a chain of four tables. Every routine
        # here returns its first argument, which suffices to convert raw arguments.
        address = _RUNTIME_ADDRESS
        self.cpu.mem_write(address, b"\x70\x47" if self.thumb_bit else b"\x82\x80")
        tables = [_RAM_ADDRESS + index * _TABLE_BYTES for index in range(4)]
        for table, target in zip(tables, [*tables[1:], address | self.thumb_bit], strict=True):
            self.cpu.mem_write(table, struct.pack("<I", target) * (_TABLE_BYTES // 4))
        self.cpu.hook_add(unicorn.UC_HOOK_CODE, self._count_call, begin=address, end=address)

    def _count_call(self, *_: object) -> None:
        self.runtime_call_count += 1

    def _call_kernel(self, code: bytes, *args: int | array[int] | bytearray) -> int:
        cpu = self.cpu
        cpu.mem_write(_CODE_ADDRESS, code)
        cpu.ctl_remove_cache(_CODE_ADDRESS, _RUNTIME_ADDRESS)
        arguments_address = _RAM_ADDRESS + 4 * _TABLE_BYTES
        free_address = arguments_address + _TABLE_BYTES
        words = []
        for arg in args:
            words.append(arg & 0xFFFFFFFF if isinstance(arg, int) else free_address)
            if not isinstance(arg, int):
                cpu.mem_write(free_address, bytes(arg))
                free_address += (len(bytes(arg)) + 3) & ~3
        cpu.mem_write(arguments_address, struct.pack(f"<{len(words)}I", *words))
        stack_address = _RAM_ADDRESS + _RAM_BYTES - 256
        return_address = _RETURN_ADDRESS | self.thumb_bit
        values = (_RAM_ADDRESS, len(args), 0, arguments_address, stack_address, return_address)
        for register, value in zip(self.registers, values, strict=True):
            cpu.reg_write(register, value)
        self.runtime_call_count = 0
        cpu.emu_start(_CODE_ADDRESS | self.thumb_bit, _RETURN_ADDRESS, count=_MAX_INSTRUCTIONS)
        assert self.runtime_call_count == len(args) + 1, "the kernel made a call, or did not return"
        for arg, address in zip(args, words, strict=True):
            if not isinstance(arg, int):
                memoryview(arg).cast("B")[:] = cpu.mem_read(address, len(bytes(arg)))
        return struct.unpack("<i", struct.pack("<I", cpu.reg_read(self.registers[0])))[0]
