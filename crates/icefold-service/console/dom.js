// Builds elements. Every string becomes a text node or an attribute, so none is parsed as markup.

/** An HTML element. `onclick` and the like add listeners; false and null attributes are left out. */
export function h(tag, attributes, ...children) {
  return build(document.createElement(tag), attributes, children);
}

/** The same for SVG. */
export function svg(tag, attributes, ...children) {
  return build(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
}

/** Replaces the children of `parent` unless they are the same, which keeps focus and selection. */
export function show(parent, ...children) {
  const next = nodes(children);
  const current = parent.childNodes;
  if (next.length !== current.length || next.some((node, i) => !node.isEqualNode(current[i]))) {
    parent.replaceChildren(...next);
  }
}

function build(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) element.addEventListener(name.slice(2), value);
    else if (present(value)) element.setAttribute(name, value === true ? "" : value);
  }
  element.append(...nodes(children));
  return element;
}

function nodes(children) {
  return children
    .flat(Infinity)
    .filter((child) => present(child) && child !== "")
    .map((child) => (child instanceof Node ? child : document.createTextNode(child)));
}

function present(value) {
  return value !== null && value !== undefined && value !== false;
}
