// The RP2040 and its flash: reset, the instruction loop, and the parts that rp2040js lacks.
import { randomInt } from "node:crypto";

const FLASH_ADDRESS = 0x10000000;
export const FLASH_BYTES = 2 << 20;
const ROM_FUNCTION_TABLE_POINTER = 0x14;
const ROM_BYTES = 0x4000;
const SECTOR_ERASE_NS = 45e6; // typical for the Pico's W25Q16JV, as is the next
const PAGE_PROGRAM_NS = 4e5;
const WATCHDOG = 0x40058;
const RING_OSCILLATOR = 0x40060;
const RING_OSCILLATOR_STATUS = 0x18;
const ENABLED_AND_STABLE = 0x80001000;
const SIO_FIFO_OFFSETS = [0x50, 0x58];
const LR = 14;
const PC = 15;

// A device models something outside rp2040js. Its attach(mcu, chip) is called after every reset,
// with a new `mcu`; the fields of its optional getStatus() are added to the board's status.
export class Chip {
  cycleCount = 0;
  stallCycles = 0; // a device adds to this to delay the current instruction
  #resetCount = -1;
  #earlierBootsNs = 0;
  #watchdogReason = null;
  #mcu;
  #romHooks;

  constructor(rp2040js, bootRom, firmware, devices) {
    Object.assign(this, { rp2040js, bootRom, firmware, devices });
    this.reset();
  }

  get timeNs() {
    return this.#earlierBootsNs + this.#mcu.clock.nanos;
  }

  getStatus() {
    return {
      time_s: this.timeNs / 1e9,
      cycle_count: this.cycleCount,
      reset_count: this.#resetCount,
      program_counter: this.#mcu.core.PC,
    };
  }

  // Replace the whole microcontroller. Only the flash survives.
  reset(watchdogReason = 0) {
    const { RP2040, ConsoleLogger, LogLevel } = this.rp2040js;
    const flashContents = this.#mcu?.flash.subarray(0, FLASH_BYTES) ?? this.firmware;
    if (this.#mcu) this.#earlierBootsNs = this.timeNs;
    const mcu = (this.#mcu = new RP2040());
    mcu.logger = new ConsoleLogger(LogLevel.Error, true);
    mcu.loadBootrom(new Uint32Array(new Uint8Array(this.bootRom).buffer));
    mcu.flash.set(flashContents);
    mcu.core.PC = FLASH_ADDRESS;
    mcu.onBreak = () => {
      const stack = Array.from({ length: 100 }, (_, i) => mcu.readUint32(mcu.core.SP + 4 * i));
      const addresses = [mcu.core.PC, ...stack.filter((word) => word & 1 && word >>> 20 === 0x100)];
      const backtrace = addresses.map((address) => `0x${address.toString(16)}`).join(" ");
      throw new Error(`the firmware panicked; code addresses, for addr2line: ${backtrace}`);
    };
    const watchdog = mcu.peripherals[WATCHDOG];
    watchdog.reason = watchdogReason;
    watchdog.onWatchdogTrigger = () => {
      watchdog.alarm.enable = false; // or it fires again at the same instant, for ever
      this.#watchdogReason = watchdog.reason;
    };
    mcu.peripherals[RING_OSCILLATOR].readUint32 = (offset) =>
      offset === RING_OSCILLATOR_STATUS ? ENABLED_AND_STABLE : randomInt(2);
    // There is no second core. Its FIFO always has a reply, which a soft reset waits for.
    const readSio = mcu.sio.readUint32.bind(mcu.sio);
    mcu.sio.readUint32 = (offset) =>
      SIO_FIFO_OFFSETS.includes(offset) ? 0xffffffff : readSio(offset);
    this.#romHooks = this.#createRomHooks(mcu);
    this.#watchdogReason = null;
    this.#resetCount++;
    for (const device of this.devices) device.attach(mcu, this);
  }

  runFor(durationNs) {
    const mcu = this.#mcu;
    const { clock, core } = mcu;
    const { registers } = core;
    const cycleNs = 1e9 / mcu.clkSys;
    const endNs = clock.nanos + durationNs;
    while (clock.nanos < endNs) {
      if (core.waiting) {
        const alarmNs = clock.nextAlarm ? clock.nanosToNextAlarm : Infinity;
        clock.tick(Math.min(alarmNs, endNs - clock.nanos));
      } else if (registers[PC] < ROM_BYTES && this.#romHooks.has(registers[PC])) {
        const hookNs = this.#romHooks.get(registers[PC])(...registers);
        core.PC = registers[LR] & ~1;
        clock.tick(hookNs);
      } else {
        const cycles = core.executeInstruction() + this.stallCycles;
        this.stallCycles = 0;
        this.cycleCount += cycles;
        clock.tick(cycles * cycleNs);
      }
    }
    if (this.#watchdogReason !== null) this.reset(this.#watchdogReason);
  }

  // rp2040js has no SPI flash chip, so the ROM's flash routines are replaced. Returns a map from
  // a routine's address to a function of its arguments that returns its duration in nanoseconds.
  #createRomHooks(mcu) {
    const skipRoutine = () => 0;
    const hooksByCode = {
      IF: skipRoutine, // connect_internal_flash
      EX: skipRoutine, // flash_exit_xip
      FC: skipRoutine, // flash_flush_cache
      CX: skipRoutine, // flash_enter_cmd_xip
      RE: (offset, byteCount) => {
        mcu.flash.fill(0xff, offset, offset + byteCount);
        return (byteCount / 4096) * SECTOR_ERASE_NS;
      },
      RP: (offset, source, byteCount) => {
        for (let i = 0; i < byteCount; i++) mcu.flash[offset + i] &= mcu.readUint8(source + i);
        return (byteCount / 256) * PAGE_PROGRAM_NS;
      },
    };
    const rom = this.bootRom;
    const hooks = new Map();
    for (let entry = rom.readUInt16LE(ROM_FUNCTION_TABLE_POINTER); rom[entry]; entry += 4) {
      const hook = hooksByCode[rom.toString("latin1", entry, entry + 2)];
      if (hook) hooks.set(rom.readUInt16LE(entry + 2) & ~1, hook);
    }
    return hooks;
  }
}
