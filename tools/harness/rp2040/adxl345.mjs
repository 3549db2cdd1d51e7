// An ADXL345 on SPI0, selected by GPIO 5, after its data sheet. It samples a feed of rows at its
// output data rate, from the first row again whenever its FIFO is cleared.
const SELECT_PIN = 5;
const DEVID = 0x00;
const BW_RATE = 0x2c;
const POWER_CTL = 0x2d;
const DATAX0 = 0x32;
const DATAZ1 = 0x37;
const FIFO_CTL = 0x38;
const FIFO_STATUS = 0x39;
const MEASURE = 0x08;
const FIFO_DEPTH = 33; // with the output registers
const POP_NS = 5000; // from the end of one row's read to the first data byte of the next

export class Adxl345 {
  #rows = null;
  #clockFactor = 1;
  #registers;
  #sampledCount; // rows since the FIFO was cleared
  #readCount; // those of them that were read or overwritten
  #startNs;

  setFeed(rows, clockFactor) {
    this.#rows = rows;
    this.#clockFactor = clockFactor;
  }

  attach(mcu, chip) {
    const [spi] = mcu.spi;
    const selectPin = mcu.gpio[SELECT_PIN];
    this.#registers = new Uint8Array(64);
    this.#registers[DEVID] = 0xe5;
    this.#registers[BW_RATE] = 0x0a;
    this.#sampledCount = this.#readCount = this.#startNs = 0;
    let command = null;
    let address = 0;
    let row = null; // being read
    let popNs = -Infinity;
    let response = 0;
    selectPin.addListener(() => {
      if (row) popNs = mcu.clock.nanos;
      command = row = null;
    });
    const exchangeByte = (value) => {
      if (!this.#rows || selectPin.value !== chip.rp2040js.GPIOPinState.Low) return 0;
      this.#sampleRows(mcu.clock.nanos);
      if (command === null) {
        [command, address] = [value, value & 0x3f];
        return 0;
      }
      const register = address;
      if (command & 0x40) address = (address + 1) & 0x3f;
      if (!(command & 0x80)) return this.#writeRegister(register, value, mcu.clock.nanos);
      if (register === FIFO_STATUS) return Math.min(this.#sampledCount - this.#readCount, 32);
      if (register < DATAX0 || register > DATAZ1) return this.#registers[register];
      if (!row) {
        if (mcu.clock.nanos - popNs < POP_NS) throw new Error("ADXL345: reads within 5 us");
        if (this.#readCount >= this.#sampledCount) throw new Error("ADXL345: the FIFO is empty");
        row = this.#rows[this.#readCount++ % this.#rows.length];
      }
      return (row[(register - DATAX0) >> 1] >> (register & 1 ? 8 : 0)) & 0xff;
    };
    const byteAlarm = mcu.clock.createAlarm(() => spi.completeTransmit(response));
    spi.onTransmit = (value) => {
      response = exchangeByte(value);
      byteAlarm.schedule(8e9 / spi.clockFrequency);
    };
  }

  getStatus() {
    return { accelerometer_row_count: this.#readCount };
  }

  #writeRegister(register, value, timeNs) {
    if (register === FIFO_CTL) {
      this.#sampledCount = this.#readCount = 0;
      this.#startNs = timeNs;
    }
    this.#registers[register] = value;
    return 0;
  }

  #sampleRows(timeNs) {
    if (!(this.#registers[POWER_CTL] & MEASURE) || this.#registers[FIFO_CTL] >> 6 !== 2) return;
    const rateHz = (this.#clockFactor * 3200) / 2 ** (15 - (this.#registers[BW_RATE] & 15));
    this.#sampledCount = Math.floor(((timeNs - this.#startNs) * rateHz) / 1e9);
    this.#readCount = Math.max(this.#readCount, this.#sampledCount - FIFO_DEPTH);
  }
}
