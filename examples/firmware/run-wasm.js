// Runs the WebAssembly build: node run-wasm.js firmware.wasm
const fs = require("node:fs");

const write = (start, length) => fs.writeSync(1, new Uint8Array(exported.memory.buffer, start, length));
const compiled = new WebAssembly.Module(fs.readFileSync(process.argv[2]));
const exported = new WebAssembly.Instance(compiled, { host: { write } }).exports;
process.exitCode = exported.start();
