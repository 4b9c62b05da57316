// Importing this adds what the engine's streams lack.

/** @this {ReadableStream} */
async function* values({ preventCancel = false } = {}) {
  const reader = this.getReader();
  try {
    for (let part; !(part = await reader.read()).done;) yield part.value;
  } finally {
    if (!preventCancel) await reader.cancel().catch(() => {});
    reader.releaseLock();
  }
}

class TextDecoderStream {
  /** @param {ConstructorParameters<typeof TextDecoder>} args */
  constructor(...args) {
    const decoder = new TextDecoder(...args);
    const pass = (/** @type {string} */ text, /** @type {TransformStreamDefaultController} */ controller) => {
      if (text) controller.enqueue(text);
    };
    const { readable, writable } = new TransformStream({
      transform: (bytes, controller) => pass(decoder.decode(bytes, { stream: true }), controller),
      flush: (controller) => pass(decoder.decode(), controller),
    });
    Object.assign(this, { readable, writable, encoding: decoder.encoding });
  }
}

Object.assign(ReadableStream.prototype, { values, [Symbol.asyncIterator]: values });
Object.assign(globalThis, { TextDecoderStream });

export {};
