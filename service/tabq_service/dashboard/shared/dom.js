// DOM helpers. Strings become text nodes, so user input is never parsed as markup.

/** `content` is an optional object of attributes, followed by the children. */
export function html(tag, ...content) {
  return populateElement(document.createElement(tag), content);
}

export function svg(tag, ...content) {
  return populateElement(document.createElementNS("http://www.w3.org/2000/svg", tag), content);
}

function populateElement(element, content) {
  const [attributes, ...children] = content[0]?.constructor === Object ? content : [{}, ...content];
  for (const [name, value] of Object.entries(attributes)) setAttribute(element, name, value);
  element.append(...children);
  return element;
}

function setAttribute(element, name, value) {
  if (name === "style")
    element.style.cssText = value; // the content security policy forbids the attribute
  else element.setAttribute(name, value);
}

/** Clones the template `id` of index.html. Returns its `root`, and each element by its `data-part` attribute. */
export function cloneTemplate(id) {
  const root = document.importNode(document.getElementById(id).content.firstElementChild, true);
  const parts = [...root.querySelectorAll("[data-part]")].map((element) => [element.dataset.part, element]);
  return { root, ...Object.fromEntries(parts) };
}

/** Patches the children of `parent` in place, which preserves focus and text selection across refreshes. */
export function updateChildren(parent, ...children) {
  const updated = document.createDocumentFragment();
  updated.append(...children);
  patchChildren(parent, updated);
}

function patchChildren(shown, updated) {
  const [before, after] = [[...shown.childNodes], [...updated.childNodes]];
  after.forEach((child, index) => (index < before.length ? patchNode(before[index], child) : shown.append(child)));
  for (const child of before.slice(after.length)) child.remove();
}

function patchNode(shown, updated) {
  if (shown.isEqualNode(updated)) return;
  if (!updated.tagName || shown.tagName !== updated.tagName) return shown.replaceWith(updated);
  for (const name of shown.getAttributeNames()) if (!updated.hasAttribute(name)) shown.removeAttribute(name);
  for (const { name, value } of updated.attributes)
    if (shown.getAttribute(name) !== value) setAttribute(shown, name, value);
  patchChildren(shown, updated);
}

/** Event delegation, since `updateChildren` reuses elements: calls `listener` with the clicked `data-{name}` value. */
export function onClick(parent, name, listener) {
  parent.addEventListener("click", ({ target }) => {
    const clicked = target.closest(`[data-${name}]`);
    if (clicked) listener(clicked.dataset[name]);
  });
}

export function showDefinitions(list, terms) {
  const renderEntry = ([term, value]) => html("div", html("dt", term), html("dd", value));
  updateChildren(list, ...Object.entries(terms).map(renderEntry));
}
