// Builds the page. Text from the server reaches it only as text nodes, by way of `h`.

/** @typedef {Node | string} Child */

/** @template {Element} T @param {string} id @param {new () => T} type @returns {T} */
export function find(id, type) {
  const element = document.getElementById(id);
  if (element instanceof type) return element;
  throw new Error(`#${id} is missing`);
}

/** @param {string} id */
export const $ = (id) => find(id, HTMLElement);

/** Makes an element from "tag.class.class". Strings become text nodes.
 * @param {string} name @param {Child[]} children */
export function h(name, ...children) {
  const [tag, ...classes] = name.split(".");
  const element = document.createElement(tag);
  element.classList.add(...classes.filter(Boolean));
  element.append(...children);
  return element;
}

/** @param {string} tag @param {Record<string, string | number>} attributes @param {Child[]} children */
export function svg(tag, attributes, ...children) {
  const element = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, String(value));
  element.append(...children);
  return element;
}

/** Gives `parent` these children, touching only what differs, so selections and tooltips outlive a poll.
 * @param {Node} parent @param {Child[]} children */
export function show(parent, ...children) {
  children.forEach((child, i) => {
    const next = typeof child === "string" ? new Text(child) : child;
    const old = parent.childNodes[i];
    if (!old) parent.appendChild(next);
    else if (old.cloneNode().isEqualNode(next.cloneNode())) show(old, ...next.childNodes);
    else old.replaceWith(next);
  });
  while (parent.childNodes.length > children.length) parent.lastChild?.remove();
}

/** @param {string} tone @param {string} text */
export const pill = (tone, text) => h(`span.pill.${tone}`, text);
/** @param {string} tone @param {string} title @param {Child[]} detail */
export const notice = (tone, title, ...detail) => h(`p.notice.${tone}`, h("b", title), " ", ...detail);
/** @param {string} title @param {string} detail */
export const empty = (title, detail) => h("p.empty", h("b", title), detail);
/** @param {string[]} names */
export const quoted = (names, between = ", ") => names.flatMap((name) => [between, h("code", name)]).slice(1);
/** Advice quotes settings in backticks. @param {string | null} text */
export const prose = (text) => (text ?? "").split("`").map((part, i) => (i % 2 ? h("code", part) : part));

/** The first cell of each row is its heading. @param {string[]} columns @param {Child[][]} rows */
export function table(columns, rows) {
  const body = rows.map(([heading, ...rest]) => {
    const cells = rest.map((cell) => h("td", cell));
    // Where a phone has no room for columns, each cell shows its own label.
    cells.forEach((cell, i) => (cell.dataset.label = columns[i + 1]));
    return h("tr", h("th", heading), ...cells);
  });
  return h("table", h("thead", h("tr", ...columns.map((name) => h("th", name)))), h("tbody", ...body));
}

/** @param {[tone: string, amount: number][]} parts @param {number} full @param {string} label */
export function bar(parts, full, label) {
  let x = 0;
  const rects = parts.map(([tone, amount]) => {
    const width = (100 * amount) / (full || 1);
    x += width;
    return svg("rect", { class: tone, x: `${x - width}%`, width: `${width}%`, height: "100%" });
  });
  return svg("svg", { class: "bar", role: "img" }, svg("title", {}, label), ...rects);
}
