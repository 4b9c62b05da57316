// What is shown lives in the address after its `#`, so every view has a link, and no token reaches a server's log.

/** @typedef {{ loop?: string, filter?: string, page?: string, token?: string }} Address */

/** @returns {Address} */
export function readAddress() {
  return Object.fromEntries(new URLSearchParams(location.hash.slice(1)));
}

/** @param {Address} address */
export function linkTo(address) {
  return `#${new URLSearchParams(Object.entries(address).filter(([, value]) => value))}`;
}

/**
 * Adds no step to the history, and tells no listener.
 * @param {Address} address
 */
export function replaceAddress(address) {
  history.replaceState(null, "", linkTo(address));
}
