/* global document */
export const find = (selector) => document.querySelector(selector);

const builder =
  (namespace) =>
  (name, attributes = {}, ...children) => {
    const element = document.createElementNS(namespace, name);
    for (const entry of Object.entries(attributes)) element.setAttribute(...entry);
    element.append(...children);
    return element;
  };

/** `html(name, attributes, ...children)` makes an element. A string child is text, never markup. */
export const html = builder('http://www.w3.org/1999/xhtml');
export const svg = builder('http://www.w3.org/2000/svg');

/** Leaves an equal text alone: a screen reader reads out every change of a status or a notice. */
export function setText(element, text) {
  if (element.textContent !== text) element.textContent = text;
}

export const count = (value) => value.toLocaleString('en');
