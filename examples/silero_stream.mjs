// Streaming Silero VAD v6 in a browser or in Node 26, on voxport's model.onnx or model.int8.onnx,
// or on an .ort file made from either.
//
//   const vad = await SileroStream.create(bytesOrUrl);
//   for (const probability of await vad.push(samples)) { ... }

import * as ort from "onnxruntime-web";

export const SAMPLE_RATE = 16000;
export const FRAME = 512; // new samples for each probability: 32 ms
const CONTEXT = 64; // earlier samples that the model gets again
const STATE_SHAPE = [2, 1, 128];

export class SileroStream {
  #session;
  #rate = new ort.Tensor("int64", [BigInt(SAMPLE_RATE)], []);
  #state = new ort.Tensor("float32", new Float32Array(2 * 128), STATE_SHAPE);
  #window = new Float32Array(CONTEXT + FRAME);
  #filled = CONTEXT;
  #last = Promise.resolve();

  static async create(model) {
    return new SileroStream(await ort.InferenceSession.create(model));
  }

  constructor(session) {
    this.#session = session;
  }

  // Takes mono samples from -1 to 1, in a block of any size, and resolves to the probability of
  // speech in each frame that they complete. An audio callback need not wait for the result: the
  // block is copied, and the blocks are run in order.
  push(samples) {
    const block = Float32Array.from(samples);
    this.#last = this.#last.then(() => this.#run(block));
    return this.#last;
  }

  async #run(block) {
    const probabilities = [];
    for (const sample of block) {
      this.#window[this.#filled++] = sample;
      if (this.#filled === this.#window.length) {
        const input = new ort.Tensor("float32", this.#window.slice(), [1, this.#filled]);
        const outputs = await this.#session.run({ input, state: this.#state, sr: this.#rate });
        this.#state = outputs.stateN;
        probabilities.push(outputs.output.data[0]);
        this.#window.copyWithin(0, FRAME);
        this.#filled = CONTEXT;
      }
    }
    return probabilities;
  }
}
