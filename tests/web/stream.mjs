// Feeds raw float32 samples to the example, in uneven blocks and without waiting for any.
import { readFileSync } from "node:fs";
import * as ort from "onnxruntime-web";
import { SileroStream } from "./silero_stream.mjs";

ort.env.wasm.numThreads = 1;
const vad = await SileroStream.create(readFileSync(process.argv[2]));
const samples = new Float32Array(new Uint8Array(readFileSync(process.argv[3])).buffer);
const sizes = [128, 0, 1, 4096, 511, 160];
const pending = [];
for (let start = 0; start < samples.length; ) {
  const end = start + sizes[pending.length % sizes.length];
  pending.push(vad.push(samples.subarray(start, end)));
  samples.fill(1, start, end); // as an audio callback reuses its buffer
  start = end;
}
console.log(JSON.stringify((await Promise.all(pending)).flat()));
