"""Register-level models of the block sensors, from their data sheets. This runs on MicroPython.

`install_models` adds buses and a timer to the fake `machine` of `stand_ins`. A model samples its
`rows` by that fake clock, at the rate that its registers select, times `clock_factor`. Models may
allocate while the heap is locked; the code under test may not.
"""

import sys

import micropython

TICKS_MASK = 0x3FFFFFFF
STEP_US = 500


class HeapUnlocker:
    def __init__(self):
        self.is_locked = False

    def __enter__(self):
        if self.is_locked:
            micropython.heap_unlock()

    def __exit__(self, error_type, error, traceback):
        if self.is_locked:
            micropython.heap_lock()


unlocked_heap = HeapUnlocker()


class Sensor:
    """Takes the next row at each period of its rate, and starts again after the last."""

    def __init__(self, rows, clock_factor=1):
        self.rows, self.clock_factor = rows, clock_factor
        self.row_count = self.phase = 0

    def advance_time(self, duration_us):
        self.phase += duration_us * self.get_rate_hz() * self.clock_factor / 1e6
        while self.phase >= 1:
            self.phase -= 1
            self.store_row(self.rows[self.row_count % len(self.rows)])
            self.row_count += 1


class Chip(Sensor):
    """An accelerometer, whose `rows` are in g. It samples only while its FIFO is enabled."""

    def __init__(self, rows, clock_factor=1):
        super().__init__(rows, clock_factor)
        self.is_connected = True
        self.restore_defaults()

    def restore_defaults(self):
        self.registers = bytearray(128)
        self.fifo = []
        for register, value in self.DEFAULTS.items():
            self.registers[register] = value

    def encode_row(self, row, counts_per_g, limit, shift, byte_order):
        counts = [min(max(round(value * counts_per_g), -limit), limit - 1) for value in row]
        return b"".join((count << shift & 0xFFFF).to_bytes(2, byte_order) for count in counts)


class Mpu6050(Chip):
    ADDRESS = 0x69
    DEFAULTS = {0x6B: 0x40, 0x75: 0x68}  # noqa: RUF012

    def get_rate_hz(self):
        registers = self.registers
        if registers[0x6B] & 0x40 or not registers[0x6A] & 0x40 or registers[0x23] != 0x08:
            return 0
        rate_hz = (8000 if registers[0x1A] & 7 in (0, 7) else 1000) / (1 + registers[0x19])
        assert rate_hz <= 1000, "the accelerometer would repeat samples"
        return rate_hz

    def store_row(self, row):
        counts_per_g = 16384 >> (self.registers[0x1C] >> 3 & 3)
        self.fifo.extend(self.encode_row(row, counts_per_g, 32768, 0, "big"))
        del self.fifo[:-1024]  # whole bytes, not whole rows

    def write_register(self, register, value):
        if register == 0x6A and value & 0x04 and not (value | self.registers[0x6A]) & 0x40:
            self.fifo.clear()
        self.registers[register] = value

    def read_registers(self, register, count, is_spi):
        if register == 0x74:
            return bytes(self.fifo.pop(0) for _ in range(count))
        self.registers[0x72:0x74] = len(self.fifo).to_bytes(2, "big")
        return self.registers[register : register + count]


class Lis3dh(Chip):
    ADDRESS = 0x18
    DEFAULTS = {0x0F: 0x33, 0x20: 0x07}  # noqa: RUF012

    def get_rate_hz(self):
        registers = self.registers
        if not registers[0x24] & 0x40 or registers[0x2E] >> 6 != 2 or registers[0x20] & 7 != 7:
            return 0
        top_rate_hz = 5376 if registers[0x20] & 0x08 else 1344
        return (0, 1, 10, 25, 50, 100, 200, 400, 1600, top_rate_hz)[registers[0x20] >> 4]

    def store_row(self, row):
        bits = 8 if self.registers[0x20] & 0x08 else 12 if self.registers[0x23] & 0x08 else 10
        milli_g = (1, 2, 4, 12)[self.registers[0x23] >> 4 & 3] << 12 - bits
        self.fifo.append(self.encode_row(row, 1000 / milli_g, 1 << bits - 1, 16 - bits, "little"))
        del self.fifo[:-32]

    def write_register(self, register, value):
        self.registers[register] = value
        assert not self.registers[0x20] & self.registers[0x23] & 0x08, "LPen and HR are both set"
        if self.registers[0x2E] >> 6 == 0:
            self.fifo.clear()

    def read_registers(self, register, count, is_spi):
        assert count == 1 or is_spi or register & 0x80, "the address would not increment"
        if register & 0x7F == 0x28:  # the address wraps from 0x2D to 0x28
            return b"".join(self.fifo.pop(0) for _ in range(count // 6))
        length = len(self.fifo)
        self.registers[0x2F] = 0x80 | (0x5F if length == 32 else length or 0x20)
        return self.registers[register : register + count]


class Adxl345(Chip):
    ADDRESS = 0x53
    DEFAULTS = {0x00: 0xE5, 0x2C: 0x0A}  # noqa: RUF012

    def get_rate_hz(self):
        if not self.registers[0x2D] & 0x08 or self.registers[0x38] >> 6 != 2:
            return 0
        return 3200 / 2 ** (15 - (self.registers[0x2C] & 15))

    def store_row(self, row):
        range_code = self.registers[0x31] & 3
        is_full_resolution = self.registers[0x31] & 0x08
        counts_per_g = 256 if is_full_resolution else 256 >> range_code
        self.fifo.append(
            self.encode_row(row, counts_per_g, counts_per_g << range_code + 1, 0, "little")
        )
        del self.fifo[:-33]

    def write_register(self, register, value):
        self.registers[register] = value
        if self.registers[0x38] >> 6 == 0:
            self.fifo.clear()

    def read_registers(self, register, count, is_spi):
        self.registers[0x39] = min(len(self.fifo), 32)
        if register == 0x32:  # a longer read goes on to FIFO_CTL, not to the next row
            self.registers[0x32:0x38] = self.fifo.pop(0)
        return self.registers[register : register + count]


class Microphone(Sensor):
    """`machine.I2S` with an INMP441. Its buffer drops new frames silently when it is full."""

    RX, MONO = 0, 0
    STARTUP_FRAMES = 4096

    def __call__(self, bus_id, sck, ws, sd, mode, bits, format, rate, ibuf):
        assert bits == 16
        self.rate_hz, self.capacity = rate, ibuf // 8 - 1
        self.frames, self.is_polled = [], False
        self.row_count = -self.STARTUP_FRAMES
        return self

    def get_rate_hz(self):
        return getattr(self, "rate_hz", 0)

    def store_row(self, row):
        if len(self.frames) < self.capacity:
            self.frames.append(row[0] if self.row_count >= 0 else -32768)

    def register(self, stream, event_mask):
        pass

    def poll(self, timeout_ms):
        self.is_polled = True

    def readinto(self, samples):
        with unlocked_heap:
            assert self.is_polled, "the read would block"
            count = min(len(samples), len(self.frames))
            for index in range(count):
                samples[index] = self.frames[index]
            del self.frames[:count]
            return 2 * count

    def deinit(self):
        self.rate_hz = 0


class Rp2350Adc(Sensor):
    """The ADC's registers as `mem32`, and DMA channels. `rows` has a column for each input."""

    BASE, REQUEST = 0x400A0000, 48

    def __init__(self, rows):
        super().__init__([[0]])
        self.inputs, self.conversion_counts = rows, [0] * 4
        self.registers = {0x00: 1, 0x08: 0, 0x0C: 0, 0x10: 0}
        self.channels = []

    def __getitem__(self, address):
        with unlocked_heap:
            offset = address - self.BASE
            return self.registers[offset] | (0x100 if offset in (0, 8) else 0)  # READY, EMPTY

    def __setitem__(self, address, value):
        assert address - self.BASE in self.registers
        self.registers[address - self.BASE] = value & ~0xC00 if address == self.BASE + 8 else value

    def get_rate_hz(self):
        return 48e6 / max(1 + self.registers[0x10] / 256, 96) if self.registers[0] & 8 else 0

    def store_row(self, row):
        control = self.registers[0]
        channel = control >> 12 & 15
        value = self.inputs[self.conversion_counts[channel] % len(self.inputs)][channel]
        self.conversion_counts[channel] += 1
        if mask := control >> 16 & 0x1FF:
            channel = next(c % 9 for c in range(channel + 1, channel + 10) if mask >> c % 9 & 1)
            self.registers[0] = control & ~0xF000 | channel << 12
        assert self.registers[8] & ~0x800 == 1 << 24 | 1 << 3 | 1
        (data,) = [dma for dma in self.channels if dma.is_busy]
        assert (data.ctrl["treq_sel"], data.read) == (self.REQUEST, self.BASE + 0x0C)
        data.write[data.length - data.count] = value
        data.count -= 1
        if not data.count:
            assert self.channels[data.ctrl["chain_to"]].write[0] == ("trigger", data.channel)
            data.count = data.length


class DmaChannel:
    def __init__(self, adc):
        self.channel, self.is_busy = len(adc.channels), False
        self.registers = [None] * 11 + [("trigger", self.channel)]
        adc.channels.append(self)

    def pack_ctrl(self, **fields):
        return fields

    def config(self, read, write, count, ctrl, trigger=False):
        self.read, self.write, self.ctrl, self.is_busy = read, write, ctrl, trigger
        self.count = self.length = count

    def active(self, is_active):
        self.is_busy = is_active

    def close(self):
        pass  # as in MicroPython, the transfer would continue


class Pin:
    OUT = 1

    def __init__(self, number, mode=0, value=0):
        self.level = value
        if mode == self.OUT:
            Bus.select_pin = self

    def __call__(self, level):
        self.level = level


class Bus:
    """`machine.I2C` and `machine.SPI`, with one chip."""

    chip = select_pin = None

    def __init__(self, bus_id, **options):
        assert options.get("polarity", 1) == options.get("phase", 1) == 1

    def _check_address(self, address):
        if address != self.chip.ADDRESS or not self.chip.is_connected:
            raise OSError(5)

    def readfrom_mem_into(self, address, register, buffer):
        with unlocked_heap:
            self._check_address(address)
            buffer[:] = self.chip.read_registers(register, len(buffer), False)

    def writeto_mem(self, address, register, data):
        self._check_address(address)
        self.chip.write_register(register, data[0])

    def readinto(self, buffer, command):
        with unlocked_heap:
            assert self.select_pin.level == 0 and command >> 6 == 3
            count = len(buffer) - 1
            data = self.chip.read_registers(command & 0x3F, count, True)
            buffer[:] = b"\xff" + (data if self.chip.is_connected else b"\xff" * count)

    def write(self, data):
        assert self.select_pin.level == 0 and data[0] >> 6 == 0
        self.chip.write_register(data[0], data[1])


class Timer:
    callback = None
    period_us = elapsed_us = 0

    def __init__(self, timer_id):
        pass

    def init(self, period, callback):
        Timer.callback, Timer.period_us, Timer.elapsed_us = [callback], 1000 * period, 0

    def deinit(self):
        Timer.callback = None


def install_models(hardware, sensor):
    """Connect `sensor`. `hardware.stall_us(duration)` then passes time with interrupts disabled."""
    advance_clock = hardware.sleep_us

    def stall_us(duration_us):
        advance_clock(duration_us)
        with unlocked_heap:
            sensor.advance_time(duration_us)

    def sleep_us(duration_us):
        for _ in range(max(duration_us // STEP_US, 1)):
            stall_us(STEP_US)
            Timer.elapsed_us += STEP_US
            if Timer.callback and Timer.elapsed_us >= Timer.period_us:
                Timer.elapsed_us = 0
                Timer.callback[0](None)

    def subtract_ticks(later, earlier):
        difference = (later - earlier) & TICKS_MASK
        return difference - TICKS_MASK - 1 if difference > TICKS_MASK // 2 else difference

    hardware.sleep_us, hardware.stall_us, hardware.ticks_diff = sleep_us, stall_us, subtract_ticks
    hardware.ticks_add = lambda ticks, delta: (ticks + delta) & TICKS_MASK
    hardware.Pin, hardware.I2C, hardware.SPI, hardware.Timer = Pin, Bus, Bus, Timer
    hardware.I2S = hardware.mem32 = Bus.chip = sensor
    hardware.poll, hardware.POLLIN = lambda: sensor, 1
    if isinstance(sensor, Rp2350Adc):
        hardware.ADC, hardware.DMA = id, lambda: DmaChannel(sensor)
        hardware.uname, hardware.machine = lambda: hardware, "Raspberry Pi Pico2 with RP2350"
        hardware.platform = "rp2"
        sys.modules["rp2"] = hardware
        from motewatch_node import sensors

        sensors.sys = hardware
