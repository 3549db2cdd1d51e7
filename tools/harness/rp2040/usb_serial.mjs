// Bridges the USB CDC serial port to the non-blocking master side of a pty.
// DTR is asserted while a program has the other side open, as an operating system would do.
import { readSync, writeSync } from "node:fs";

const DTR_AND_RTS = 3;
const CHUNK_BYTES = 256; // half of the transmit queue in rp2040js

export class UsbSerial {
  #chunk = Buffer.alloc(CHUNK_BYTES);
  #cdc;
  #isControlPending;
  #isEnumerated;
  #isPortOpen;
  #output;

  constructor({ USBCDC }, ptyDescriptor) {
    Object.assign(this, { USBCDC, ptyDescriptor });
  }

  attach(mcu) {
    this.#isEnumerated = false;
    this.#isPortOpen = true; // rp2040js asserts DTR when it enumerates
    this.#output = Buffer.alloc(0);
    this.#cdc = new this.USBCDC(mcu.usbCtrl);
    this.#cdc.onDeviceConnected = () => (this.#isEnumerated = true);
    // Control requests must not overlap, or TinyUSB can panic. Each ends with an empty packet.
    const { usbCtrl } = mcu;
    const sendSetupPacket = usbCtrl.sendSetupPacket.bind(usbCtrl);
    const { onEndpointWrite } = usbCtrl;
    usbCtrl.sendSetupPacket = (packet) => {
      this.#isControlPending = true;
      sendSetupPacket(packet);
    };
    usbCtrl.onEndpointWrite = (endpoint, data) => {
      if (endpoint === 0 && !data.length) this.#isControlPending = false;
      onEndpointWrite(endpoint, data);
    };
    this.#cdc.onSerialData = (data) => (this.#output = Buffer.concat([this.#output, data]));
  }

  getStatus() {
    return { is_usb_enumerated: this.#isEnumerated };
  }

  transferData() {
    if (!this.#isEnumerated || this.#isControlPending) return;
    if (this.#cdc.txFIFO.itemCount < CHUNK_BYTES) this.#forwardInput();
    if (!this.#isPortOpen) this.#output = Buffer.alloc(0);
    if (!this.#output.length) return;
    try {
      this.#output = this.#output.subarray(writeSync(this.ptyDescriptor, this.#output));
    } catch (error) {
      if (error.code !== "EAGAIN") throw error;
    }
  }

  #forwardInput() {
    let isPortOpen = true;
    try {
      const byteCount = readSync(this.ptyDescriptor, this.#chunk);
      for (const byte of this.#chunk.subarray(0, byteCount)) this.#cdc.sendSerialByte(byte);
    } catch (error) {
      if (error.code === "EIO") isPortOpen = false;
      else if (error.code !== "EAGAIN") throw error;
    }
    if (isPortOpen !== this.#isPortOpen) {
      this.#isPortOpen = isPortOpen;
      this.#cdc.cdcSetControlLineState(isPortOpen ? DTR_AND_RTS : 0);
    }
  }
}
