// node wasm.mjs LOADER SCRIPT: run a script on MicroPython's WebAssembly port, among copies of
// the files of the current directory.
import { readdirSync, readFileSync, statSync } from "node:fs";
import { pathToFileURL } from "node:url";

const [loader, script] = process.argv.slice(2);
const { loadMicroPython } = await import(pathToFileURL(loader));
const python = await loadMicroPython({ heapsize: 16 << 20 });

function copyDirectory(directory) {
  for (const name of readdirSync(directory)) {
    const path = `${directory}/${name}`;
    if (statSync(path).isDirectory()) {
      python.FS.mkdir(path);
      copyDirectory(path);
    } else {
      python.FS.writeFile(path, readFileSync(path));
    }
  }
}

copyDirectory(".");
try {
  for (const part of readFileSync(script, "utf8").split(/^#---$/m)) python.runPython(part);
} catch (error) {
  console.error(error.message);
  process.exitCode = 1;
}
