// Building and updating the page. Strings become text nodes, and are never parsed as HTML.

/** h("td.number", {title: "…"}, child, …). False or absent parts are left out. */
export function h(selector, ...rest) {
  const [tag, ...classes] = selector.split(".");
  const element = document.createElement(tag);
  const attributes = rest[0]?.constructor === Object ? rest.shift() : {};
  if (classes.length) element.className = classes.join(" ");
  for (const [name, value] of Object.entries(attributes)) {
    if (isPresent(value)) setAttribute(element, name, value === true ? "" : value);
  }
  element.append(...rest.flat(Infinity).filter(isPresent));
  return element;
}

/**
 * Gives `parent` these children by changing only what differs, which keeps focus, selected text
 * and scroll positions through live updates. Listeners on the children may be lost: use links.
 */
export function show(parent, ...children) {
  patchChildren(parent, h("div", children));
}

const isPresent = (value) => value !== undefined && value !== null && value !== false;

function setAttribute(element, name, value) {
  // The Content-Security-Policy forbids the style attribute, and allows the property.
  if (name === "style") element.style.cssText = value;
  else element.setAttribute(name, value);
}

function patchChildren(parent, model) {
  const [old, wanted] = [[...parent.childNodes], [...model.childNodes]];
  wanted.forEach((node, i) => (old[i] ? patch(old[i], node) : parent.append(node)));
  for (const node of old.slice(wanted.length)) node.remove();
}

function patch(node, model) {
  if (node.isEqualNode(model)) return;
  if (node.nodeName !== model.nodeName || node instanceof Text) return node.replaceWith(model);
  for (const name of node.getAttributeNames()) {
    if (!model.hasAttribute(name)) node.removeAttribute(name);
  }
  for (const { name, value } of model.attributes) setAttribute(node, name, value);
  patchChildren(node, model);
}
