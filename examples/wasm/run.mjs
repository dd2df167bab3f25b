// Runs the module on umalloc and on talc, and compares the memory that they take.
//
//     node run.mjs UMALLOC.wasm TALC.wasm
//
// Both are linked with `--max-memory`, so that memory can run out.

import assert from "node:assert/strict";
import { readFileSync } from "node:fs";

const KIB = 1024;
const MIB = 1024 * KIB;
const PAGE = 64 * KIB;

// The most memory that umalloc may take, over what talc takes.
const MOST = 2;

// The arguments of `grow`: the final size, the step (0 doubles), and the size of blocks kept between steps.
const BUFFERS = {
  "to 64 MiB by 64 KiB": [64 * MIB, 64 * KIB, 0],
  "to 4 MiB by 1,000 bytes": [4 * MIB, 1000, 0],
  "to 64 MiB by doubling": [64 * MIB, 0, 0],
  "to 4 MiB by 64 KiB, among small blocks": [4 * MIB, 64 * KIB, 100],
};

assert.equal(process.argv.length, 4, "usage: node run.mjs UMALLOC.wasm TALC.wasm");
const [umalloc, talc] = process.argv.slice(2).map((file) => new WebAssembly.Module(readFileSync(file)));
const start = (module) => new WebAssembly.Instance(module).exports;

// The bytes by which `work` grows the memory of `instance`.
function growth(instance, work) {
  const before = instance.memory.buffer.byteLength;
  work(instance);
  return instance.memory.buffer.byteLength - before;
}

console.log("| a buffer grows | umalloc, KiB | talc, KiB | ratio |\n|---|---:|---:|---:|");
const over = [];
for (const [name, args] of Object.entries(BUFFERS)) {
  const [ours, theirs] = [umalloc, talc].map((module) => growth(start(module), ({ grow }) => grow(...args)));
  console.log(`| ${name} | ${ours / KIB} | ${theirs / KIB} | ${(ours / theirs).toFixed(2)} |`);
  if (ours > MOST * theirs) over.push(name);
}

// Memory that was freed is used again.
const used = start(umalloc);
used.grow(32 * MIB, MIB, 0);
assert.equal(growth(used, ({ churn }) => churn(20_000)), 0);

// Pages that the host takes between two chunks stay the host's.
const shared = start(umalloc);
shared.churn(100);
const hosts = shared.memory.grow(1) * PAGE;
const page = () => new Uint8Array(shared.memory.buffer, hosts, PAGE);
page().fill(7);
shared.grow(8 * MIB, PAGE, 100);
shared.churn(5_000);
assert.ok(page().every((byte) => byte === 7));

// At the limit a request fails, with most of the memory in the buffer, and the heap goes on.
const full = start(umalloc);
assert.ok(full.exhaust(MIB) > 0.6 * full.memory.buffer.byteLength);
assert.throws(() => full.memory.grow(2 * MIB / PAGE), RangeError);
full.churn(5_000);

assert.deepEqual(over, [], `umalloc takes over ${MOST} times the memory that talc takes`);
