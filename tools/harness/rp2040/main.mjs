// node main.mjs SETTINGS_JSON: run an emulated Raspberry Pi Pico until standard input closes.
// Each input line is a JSON array [command, ...arguments], and is answered by one line of JSON.
import { readFileSync } from "node:fs";
import { createRequire } from "node:module";
import { createInterface } from "node:readline";
import { setImmediate, setTimeout } from "node:timers/promises";

import { AdcFeed } from "./adc_feed.mjs";
import { Adxl345 } from "./adxl345.mjs";
import { BusyWaitSkipper } from "./busy_wait.mjs";
import { Chip, FLASH_BYTES } from "./chip.mjs";
import { FlashCache } from "./flash_cache.mjs";
import { GpioMonitor } from "./gpio_monitor.mjs";
import { UsbSerial } from "./usb_serial.mjs";

const SLICE_NS = 500_000;
const MAX_LAG_MS = 20; // a longer lag behind the wall clock is dropped, not made up in a burst

const settings = JSON.parse(process.argv[2]);
const rp2040js = createRequire(import.meta.url)(settings.rp2040js_path);
const adcFeed = new AdcFeed();
const accelerometer = new Adxl345();
const serial = new UsbSerial(rp2040js, settings.pty_descriptor);
const devices = [
  adcFeed,
  accelerometer,
  serial,
  new GpioMonitor(rp2040js),
  new FlashCache(settings.cache_miss_cycles),
  new BusyWaitSkipper(settings.busy_wait_step_us),
];
const flash = Buffer.alloc(FLASH_BYTES, 0xff);
flash.set(readFileSync(settings.firmware_path));
if (settings.file_system_path) {
  const fileSystem = readFileSync(settings.file_system_path);
  flash.set(fileSystem, FLASH_BYTES - fileSystem.length);
}
const chip = new Chip(rp2040js, readFileSync(settings.boot_rom_path), flash, devices);

const commands = {
  get_status: () => Object.assign(chip.getStatus(), ...devices.map((d) => d.getStatus?.())),
  feed_adc: (codesByChannel) => adcFeed.setCodes(codesByChannel),
  feed_accelerometer: (rows, clockFactor) => accelerometer.setFeed(rows, clockFactor),
  power_cycle: (codesByChannel) => {
    adcFeed.setCodes(codesByChannel);
    chip.reset();
  },
};

createInterface({ input: process.stdin })
  .on("line", (line) => {
    const [name, ...commandArguments] = JSON.parse(line);
    console.log(JSON.stringify(commands[name](...commandArguments) ?? null));
  })
  .on("close", () => process.exit(0));

let startMs = performance.now();
for (;;) {
  chip.runFor(SLICE_NS);
  serial.transferData();
  const leadMs = chip.timeNs / 1e6 / settings.speed - (performance.now() - startMs);
  if (leadMs < -MAX_LAG_MS) startMs -= leadMs + MAX_LAG_MS;
  await (leadMs > 2 ? setTimeout(leadMs) : setImmediate());
}
