// Whatever comes from the host goes into the document as text, through these.

/**
 * Finds an element's parts by their `data-part`.
 * @param {Element} root
 * @returns {Record<string, HTMLElement>}
 */
export function partsOf(root) {
  const parts = /** @type {HTMLElement[]} */ ([...root.querySelectorAll("[data-part]")]);
  return Object.fromEntries(parts.map((part) => [part.dataset.part, part]));
}

/** @param {string} id */
export function fromTemplate(id) {
  const template = /** @type {HTMLTemplateElement} */ (document.getElementById(id));
  return /** @type {HTMLElement} */ (template.content.children[0].cloneNode(true));
}

/**
 * @param {string} tag
 * @param {string} className
 * @param {(Node | string)[]} children
 */
export function element(tag, className, ...children) {
  const made = Object.assign(document.createElement(tag), { className });
  made.append(...children);
  return made;
}

/**
 * Leaves unchanged text alone, so that a selection in it survives.
 * @param {HTMLElement} target
 * @param {string} text
 */
export function write(target, text) {
  if (target.textContent !== text) target.textContent = text;
}

/**
 * Like `write`, for children that take no focus.
 * @param {HTMLElement} target
 * @param {HTMLElement[]} children
 */
export function fill(target, children) {
  const isSame = (/** @type {HTMLElement} */ child, /** @type {number} */ index) =>
    child.isEqualNode(target.children[index]);
  if (children.length !== target.children.length || !children.every(isSame)) target.replaceChildren(...children);
}

/**
 * Whether the pointer or the focus is in it. On a touch screen nobody can tell where a finger is heading.
 * @param {HTMLElement} target
 */
export function isInUse(target) {
  return target.matches(":hover, :focus-within") || matchMedia("(any-pointer: coarse)").matches;
}
