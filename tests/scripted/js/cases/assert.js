const shown = (value) =>
  JSON.stringify(value, (_, item) => (typeof item === "bigint" || item === Infinity ? `${typeof item} ${item}` : item));

export function equal(actual, expected) {
  if (shown(actual) !== shown(expected)) throw new Error(`${shown(actual)} is not ${shown(expected)}`);
}

export async function throws(work, text) {
  try {
    await work();
  } catch (error) {
    if (String(error).includes(text)) return error;
    throw error;
  }
  throw new Error(`no ${text}`);
}

export const sleep = (ms) => new Promise((resolve) => setTimeout(resolve, ms));
export const times = (count, work) => Promise.all(Array.from({ length: count }, (_, index) => work(index)));
