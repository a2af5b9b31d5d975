// DOM construction. Strings become only text nodes or attribute values, so uploaded data cannot inject markup.

const flattenChildren = (children) => children.flat(Infinity).filter((child) => child != null && child !== false);

/** Replaces the children of `element`. Arrays are flattened; `null` and `false` are skipped. */
export function setChildren(element, ...children) {
  element.replaceChildren(...flattenChildren(children));
  return element;
}

function createElementFactory(createNode) {
  return (selector, ...rest) => {
    const [tag, ...classes] = selector.split(".");
    const element = createNode(tag);
    const attributes = rest[0]?.constructor === Object ? rest.shift() : {};
    if (classes.length) element.classList.add(...classes);
    for (const [name, value] of Object.entries(attributes)) {
      if (typeof value === "function") element.addEventListener(name.replace(/^on/, ""), value);
      else if (value != null && value !== false) element.setAttribute(name, value === true ? "" : value);
    }
    return setChildren(element, rest);
  };
}

/** Creates an HTML element, as in `createElement("a.button", { href }, "text")`. Attributes are optional. */
export const createElement = createElementFactory((tag) => document.createElement(tag));
export const createSvgElement = createElementFactory((tag) =>
  document.createElementNS("http://www.w3.org/2000/svg", tag),
);

/** Sets CSS custom properties on `element`, because the Content Security Policy forbids `style` attributes. */
export function setStyleProperties(element, properties) {
  for (const [name, value] of Object.entries(properties)) element.style.setProperty(`--${name}`, value);
  return element;
}

export function downloadBlob(name, blob) {
  const href = URL.createObjectURL(blob);
  createElement("a", { href, download: name }).click();
  // The object URL is revoked after 60 seconds, because the browser reads it asynchronously after the click.
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}

export function renderBlobImage(blob, selector, alt) {
  const src = URL.createObjectURL(blob);
  return createElement(selector, { src, alt, onload: () => URL.revokeObjectURL(src) });
}
