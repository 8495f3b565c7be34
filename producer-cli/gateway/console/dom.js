// Building and updating the page. A string only ever becomes a text node or an attribute's value.

// Control codes and direction overrides could make a job's text read as something else.
const DECEPTIVE = /[\0-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f\u061c\u200e\u200f\u202a-\u202e\u2066-\u2069]|\r(?!\n)/g;

export function plain(text) {
  return String(text).replace(DECEPTIVE, (character) => {
    const code = character.charCodeAt(0);
    return code < 0x20 ? String.fromCharCode(0x2400 + code) : `\\u${code.toString(16).padStart(4, "0")}`;
  });
}

const isAbsent = (value) => value == null || value === false;
const HANDLERS = ["onclick", "onchange", "onsubmit", "ontoggle"];

export function nodes(...children) {
  return children
    .flat(Infinity)
    .filter((child) => !isAbsent(child) && child !== "")
    .map((child) => (child instanceof Node ? child : document.createTextNode(plain(child))));
}

function fill(element, classes, children) {
  const attributes = children[0]?.constructor === Object ? children.shift() : {};
  if (attributes.class) classes.push(attributes.class);
  for (const [name, value] of Object.entries({ ...attributes, class: classes.join(" ") || null })) {
    if (HANDLERS.includes(name)) element[name] = value;
    else if (!isAbsent(value)) element.setAttribute(name, value === true ? "" : value);
  }
  for (const node of nodes(children)) element.append(node);
  return element;
}

// h("a.quiet", {href}, "text", ...). Only the console's own code may pass an object.
export function h(name, ...children) {
  const [tag, ...classes] = name.split(".");
  return fill(document.createElement(tag), classes, children);
}

export function svg(name, ...children) {
  const [tag, ...classes] = name.split(".");
  return fill(document.createElementNS("http://www.w3.org/2000/svg", tag), classes, children);
}

const keyOf = (node) => node.getAttribute?.("data-key");

function update(old, fresh) {
  if (old.nodeType === Node.TEXT_NODE) {
    if (old.data !== fresh.data) old.data = fresh.data;
    return;
  }
  // What the reader has unfolded stays as it is.
  if (old.open) return update(old.firstChild, fresh.firstChild);
  for (const name of old.getAttributeNames()) if (!fresh.hasAttribute(name)) old.removeAttribute(name);
  for (const { name, value } of fresh.attributes) if (old.getAttribute(name) !== value) old.setAttribute(name, value);
  for (const name of HANDLERS) old[name] = fresh[name];
  const { value } = fresh;
  patch(old, [...fresh.childNodes]);
  if (old.nodeName === "SELECT" && old !== document.activeElement) old.value = value;
}

// Changes only what differs, so that focus, selection and scrolling outlive a refresh.
export function patch(parent, children) {
  const keyed = new Map([...parent.childNodes].filter(keyOf).map((node) => [keyOf(node), node]));
  const wanted = new Set(children.map(keyOf));
  for (const [key, node] of keyed) if (!wanted.has(key)) node.remove();
  children.forEach((fresh, index) => {
    const here = parent.childNodes[index] ?? null;
    const old = keyOf(fresh) ? keyed.get(keyOf(fresh)) : here && !keyOf(here) && here;
    keyed.delete(keyOf(fresh));
    if (!old || old.nodeName !== fresh.nodeName) return parent.insertBefore(fresh, here);
    if (old !== here) parent.insertBefore(old, here);
    update(old, fresh);
  });
  while (parent.childNodes.length > children.length) parent.lastChild.remove();
}
