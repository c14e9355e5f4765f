// Runs one model in onnxruntime-web: a line of JSON tensors in, and one out.
import { readFileSync } from "node:fs";
import { createInterface } from "node:readline";
import * as ort from "onnxruntime-web";

const ARRAYS = { float32: Float32Array, int64: BigInt64Array };

ort.env.wasm.numThreads = 1;
const session = await ort.InferenceSession.create(readFileSync(process.argv[2]), {
  executionProviders: ["wasm"],
});
for await (const line of createInterface({ input: process.stdin })) {
  const feeds = JSON.parse(line).map(({ type, dims, data }, place) => {
    const values = new ARRAYS[type](new Uint8Array(Buffer.from(data, "base64")).buffer);
    return [session.inputNames[place], new ort.Tensor(type, values, dims)];
  });
  const outputs = await session.run(Object.fromEntries(feeds));
  const encoded = session.outputNames.map((name) => {
    const { type, dims, data } = outputs[name];
    const bytes = Buffer.from(data.buffer, data.byteOffset, data.byteLength);
    return { type, dims, data: bytes.toString("base64") };
  });
  console.log(JSON.stringify(encoded));
}
