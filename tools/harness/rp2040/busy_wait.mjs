// Shortens the emulation of loops that only poll the timer, such as time.sleep_us(): each poll
// is made to last `stepUs`, so a wait can end up to two steps late.
const TIMER = 0x40054;
const TIMERAWL = 0x28;
const MAX_LOOP_CYCLES = 100; // less than one call from Python takes
const MIN_POLL_COUNT = 4;

export class BusyWaitSkipper {
  #stepUs;

  constructor(stepUs) {
    this.#stepUs = stepUs;
  }

  attach(mcu, chip) {
    if (!this.#stepUs) return;
    const timer = mcu.peripherals[TIMER];
    const readRegister = timer.readUint32.bind(timer);
    let pollCount = 0;
    let lastPollCycle = 0;
    timer.readUint32 = (offset) => {
      if (offset === TIMERAWL) {
        pollCount = chip.cycleCount - lastPollCycle < MAX_LOOP_CYCLES ? pollCount + 1 : 0;
        if (pollCount >= MIN_POLL_COUNT) {
          chip.stallCycles += Math.round((this.#stepUs * mcu.clkSys) / 1e6);
        }
        lastPollCycle = chip.cycleCount + chip.stallCycles;
      }
      return readRegister(offset);
    };
  }
}
