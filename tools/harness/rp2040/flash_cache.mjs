// The execute-in-place (XIP) cache: 16 KiB, two-way set-associative, with 8-byte lines.
// Replacement is modelled as least recently used, and each miss stalls for `missCycles`.
const SET_COUNT = 1024;
const CACHED_REGION = 0x10; // the top byte of the address

export class FlashCache {
  #missCount = 0;
  #missCycles;

  constructor(missCycles) {
    this.#missCycles = missCycles;
  }

  attach(mcu, chip) {
    if (!this.#missCycles) return;
    const newerLines = new Int32Array(SET_COUNT).fill(-1);
    const olderLines = newerLines.slice();
    const accessLine = (line) => {
      const set = line % SET_COUNT;
      if (newerLines[set] === line) return;
      if (olderLines[set] !== line) {
        this.#missCount++;
        chip.stallCycles += this.#missCycles;
      }
      olderLines[set] = newerLines[set];
      newerLines[set] = line;
    };
    for (const method of ["readUint8", "readUint16", "readUint32"]) {
      const readMemory = mcu[method].bind(mcu);
      mcu[method] = (address) => {
        if (address >>> 24 === CACHED_REGION) accessLine(address >>> 3);
        return readMemory(address);
      };
    }
  }

  getStatus() {
    return { cache_miss_count: this.#missCount };
  }
}
