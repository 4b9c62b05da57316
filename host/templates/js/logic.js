// Code that needs nothing of the host, so that Node can test it.

/**
 * The number of this run, given what the last one stored.
 * @param {Uint8Array | undefined} stored
 * @returns {number}
 */
export function countRun(stored) {
  return (stored ? Number(new TextDecoder().decode(stored)) : 0) + 1;
}
