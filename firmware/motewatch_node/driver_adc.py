"""The ADC of an RP2040 or RP2350, free-running, as a block sensor that DMA reads."""

import os
from array import array

import machine
import rp2  # type: ignore[import-not-found, unused-ignore]
from micropython import const
from uctypes import addressof

from motewatch_node.sample_ring import SampleRing

TYPE_CHECKING = const(False)
if TYPE_CHECKING:
    from typing import Any

# Register offsets and bits, from the Pico SDK's hardware/regs/adc.h.
_FCS = const(0x08)
_FIFO = const(0x0C)
_DIV = const(0x10)
_ENABLE = const(1)
_TEMPERATURE_ENABLE = const(1 << 1)
_START_MANY = const(1 << 3)
_READY = const(1 << 8)
_CHANNEL_SHIFT = const(12)
_ROUND_ROBIN_SHIFT = const(16)
_FIFO_EMPTY = const(1 << 8)
_FIFO_UNDERFLOW = const(1 << 10)
_FIFO_OVERFLOW = const(1 << 11)
_FIFO_TO_DMA = const(1 | 1 << 3 | 1 << 24)  # enabled, with a DMA request for each result
_WRITE_ADDRESS_TRIGGER = const(11)  # the index of a DMA channel's AL2_WRITE_ADDR_TRIG
_HALF_WORD = const(1)


class BlockSensor:
    """Converts the pins in turn. A second DMA channel restarts the first at the ring's end.

    `options` has the `pins`, the `divider` register, the `oversampling` (rounds of conversions
    per row, of which the first is kept) and the ring's `rows`.
    """

    def __init__(self, options: "dict[str, Any]") -> None:
        pins: list[int] = options["pins"]
        for pin in pins:
            machine.ADC(machine.Pin(pin))  # checks and configures the pin, and enables the ADC
        is_rp2040 = "RP2040" in os.uname().machine
        self.control_address, self.request = (0x4004C000, 36) if is_rp2040 else (0x400A0000, 48)
        self.status_address = self.control_address + _FCS  # a sum this large would allocate
        channels = [pin - (26 if pin < 40 else 40) for pin in pins]  # the RP2350B starts at 40
        self.selection = min(channels) << _CHANNEL_SHIFT
        if len(pins) > 1:
            self.selection |= sum(1 << channel for channel in channels) << _ROUND_ROBIN_SHIFT
        self.divider: int = options["divider"]
        self.CHANNEL_COUNT = len(pins)
        self.BUFFER_ROWS: int = options["rows"]
        columns = [sorted(channels).index(channel) for channel in channels]
        width = len(pins) * options["oversampling"]
        self.ring = SampleRing(self.BUFFER_ROWS, width, columns, (4, 8))
        self.ring_address = array("I", (addressof(self.ring.values),))
        self.data_channel: Any = rp2.DMA()
        self.restart_channel: Any = rp2.DMA()

    def start_sampling(self, rate_hz: float) -> None:
        idle_control = self._halt_transfers()
        data, restart, ring = self.data_channel, self.restart_channel, self.ring
        ring.read_row = 0
        restart.config(
            read=self.ring_address,
            write=data.registers[_WRITE_ADDRESS_TRIGGER:],
            count=1,
            ctrl=restart.pack_ctrl(inc_read=False, inc_write=False),
        )
        control = data.pack_ctrl(
            size=_HALF_WORD, inc_read=False, treq_sel=self.request, chain_to=restart.channel
        )
        machine.mem32[self.status_address] = _FIFO_TO_DMA | _FIFO_OVERFLOW | _FIFO_UNDERFLOW
        data.config(
            read=self.control_address + _FIFO,
            write=ring.values,
            count=len(ring.values),
            ctrl=control,
            trigger=True,
        )
        machine.mem32[self.control_address + _DIV] = self.divider
        machine.mem32[self.control_address] = idle_control | self.selection
        machine.mem32[self.control_address] = idle_control | self.selection | _START_MANY

    def read_block(self, samples: "array[int]") -> int:
        ring = self.ring
        write_row = (len(ring.values) - self.data_channel.count) // ring.width
        if machine.mem32[self.status_address] & _FIFO_OVERFLOW:
            return -1
        return ring.read_rows(samples, write_row)

    def stop_sampling(self) -> None:
        self._halt_transfers()
        self.data_channel.close()
        self.restart_channel.close()

    def _halt_transfers(self) -> int:
        """Stop the ADC and the DMA, empty the FIFO, and return the idle value of CS."""
        mem32 = machine.mem32
        idle_control: int = mem32[self.control_address] & _TEMPERATURE_ENABLE | _ENABLE
        mem32[self.control_address] = idle_control
        while not mem32[self.control_address] & _READY:
            pass
        mem32[self.control_address] = idle_control  # the last conversion advanced the channel
        for channel in (self.data_channel, self.restart_channel):
            channel.ctrl = channel.pack_ctrl(enable=False)  # or an abort can trigger the chain
        for channel in (self.data_channel, self.restart_channel):
            channel.active(False)
        while not mem32[self.status_address] & _FIFO_EMPTY:
            mem32[self.control_address + _FIFO]
        mem32[self.status_address] = 0
        return idle_control
