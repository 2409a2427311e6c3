// Elements are built here and nowhere else. A string only ever becomes a text node, and the page's policy forbids HTML.

const DRAWN = ["svg", "path", "line"];

/** `h("a.link", {href}, "text")`. Attributes may be left out, and children may be nested in lists, or be false. */
export function h(selector, ...rest) {
  const [tag, ...classes] = selector.split(".");
  const element = DRAWN.includes(tag) ? document.createElementNS("http://www.w3.org/2000/svg", tag) : document.createElement(tag);
  element.classList.add(...classes.filter(Boolean));
  const attributes = rest[0]?.constructor === Object ? rest.shift() : {};
  for (const [name, value] of Object.entries(attributes)) {
    if (name === "style") Object.assign(element.style, value);
    else if (isShown(value)) element.setAttribute(name, value === true ? "" : value);
  }
  element.append(...rest.flat(Infinity).filter(isShown));
  return element;
}

const isShown = (value) => value !== null && value !== undefined && value !== false;

/** Changes only what differs, so that a refresh keeps the focus, the selection and what is being typed. */
export function patch(old, next) {
  const focused = document.activeElement;
  patchNode(old, next);
  if (focused?.isConnected && document.activeElement !== focused) focused.focus({ preventScroll: true }); // It was moved.
}

function patchNode(old, next) {
  if (old.isEqualNode(next)) return;
  if (old.nodeType !== Node.ELEMENT_NODE) return old.replaceWith(next);
  for (const name of old.getAttributeNames()) if (!next.hasAttribute(name)) old.removeAttribute(name);
  for (const { name, value } of next.attributes) {
    if (name === "style") old.style.cssText = next.style.cssText;
    else if (old.getAttribute(name) !== value) old.setAttribute(name, value);
  }
  const spare = new Map();
  for (const child of old.childNodes) spare.set(identity(child), [...(spare.get(identity(child)) ?? []), child]);
  const pairs = [...next.childNodes].map((child) => [spare.get(identity(child))?.shift(), child]);
  for (const unused of [...spare.values()].flat()) unused.remove();
  pairs.forEach(([had, child], index) => {
    const here = old.childNodes[index] ?? null;
    if (here !== had) old.insertBefore(had ?? child, here);
    if (had) patchNode(had, child);
  });
}

/** An element stands for the same thing as long as it lives, so the focus never passes to another signal, account or command. */
const identity = ({ nodeName, dataset, name }) => [nodeName, dataset?.key, dataset?.command, name].join(" ");
