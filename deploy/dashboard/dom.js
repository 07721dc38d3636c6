// Builds elements. Strings only ever become text nodes.

/**
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag
 * @param {string} className
 * @param {(Node | string)[]} children
 */
export function make(tag, className = "", ...children) {
  const element = document.createElement(tag);
  if (className) element.className = className;
  element.append(...children);
  return element;
}

/**
 * @template {HTMLElement} T
 * @param {string} id
 * @param {new () => T} type
 */
export function byId(id, type) {
  const element = document.getElementById(id);
  if (!(element instanceof type)) throw new Error(`#${id} is not a ${type.name}`);
  return element;
}

/**
 * Leaves equal text alone, so that screen readers don't repeat it.
 * @param {Element} element
 * @param {string} text
 */
export function setText(element, text) {
  if (element.textContent !== text) element.textContent = text;
}

/**
 * Leaves equal children alone, so that text which the user has selected stays selected.
 * @param {Element} parent
 * @param {Element[]} children
 */
export function setChildren(parent, children) {
  children.forEach((child, index) => {
    const old = parent.children[index];
    if (!old) parent.append(child);
    else if (!old.isEqualNode(child)) old.replaceWith(child);
  });
  while (parent.children.length > children.length) parent.lastElementChild?.remove();
}

/**
 * @param {string} name
 * @param {string} heading
 * @param {Node[]} content
 */
export function section(name, heading, ...content) {
  return make("section", name, make("h3", "", heading), ...content);
}

/**
 * @param {string[]} headings
 * @param {(Node | string)[][]} rows The first cell of each names it.
 */
export function table(headings, rows) {
  const head = make("tr", "", ...headings.map((heading) => make("th", "", heading)));
  const body = rows.map((cells) => make("tr", "", ...cells.map((cell, index) => make(index ? "td" : "th", "", cell))));
  return make("div", "scroller", make("table", "", make("thead", "", head), make("tbody", "", ...body)));
}

/**
 * `1 warning`, `1,200 warnings`
 * @param {number} number
 * @param {string} noun
 */
export function count(number, noun) {
  return `${number.toLocaleString("en")} ${noun}${number === 1 ? "" : "s"}`;
}
