// Reports which GPIO pins are driven high.
export class GpioMonitor {
  #highState;
  #pins;

  constructor({ GPIOPinState }) {
    this.#highState = GPIOPinState.High;
  }

  attach(mcu) {
    this.#pins = mcu.gpio;
  }

  getStatus() {
    const highPins = this.#pins.filter((pin) => pin.value === this.#highState);
    return { high_pins: highPins.map((pin) => pin.index) };
  }
}
