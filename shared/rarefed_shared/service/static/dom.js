// Views describe a page, and this brings the document in line with them, in place.
//
// An element lives as long as its place or its `key` does, and with it its focus, caret and scroll.
// Text only ever enters a page as a text node.

export const h = (tag, properties, ...children) => ({ tag, properties: properties ?? {}, children: named(children) });

// An absent child keeps its place, so that its siblings keep theirs.
function named(children, path = "") {
  return children.flatMap((child, place) => {
    if (Array.isArray(child)) return named(child, `${path}${place}.`);
    if (child == null || child === false || child === "") return [];
    const key = child.properties?.key;
    return [[path + (key == null ? place : `:${key}`), typeof child === "object" ? child : String(child)]];
  });
}

const STATE = ["value", "checked"]; // which the user changes too
const drawn = new WeakMap();

function assign(element, before, properties) {
  for (const name of Object.keys({ ...before, ...properties })) {
    const value = properties[name];
    if (STATE.includes(name)) {
      if (element[name] !== value || !(name in before)) element[name] = value;
    } else if (name.startsWith("on")) element[name] = value;
    else if (name === "key" || value === before[name]) continue;
    else if (value == null || value === false) element.removeAttribute(name);
    else element.setAttribute(name, value === true ? "" : value);
  }
}

function update(before, wanted) {
  if (wanted instanceof Node) return { wanted, node: wanted };
  if (typeof wanted === "string") {
    const node = typeof before?.wanted === "string" ? before.node : new Text();
    if (node.data !== wanted) node.data = wanted;
    return { wanted, node };
  }
  const isSame = before?.wanted.tag === wanted.tag;
  const node = isSame ? before.node : document.createElement(wanted.tag);
  patch(node, wanted.children);
  assign(node, isSame ? before.wanted.properties : {}, wanted.properties);
  return { wanted, node };
}

function patch(parent, children) {
  const before = drawn.get(parent);
  const now = new Map(children.map(([name, wanted]) => [name, update(before?.get(name), wanted)]));
  const nodes = new Set([...now.values()].map((one) => one.node));
  for (const node of [...parent.childNodes]) if (!nodes.has(node)) node.remove();
  let next = parent.firstChild;
  for (const node of nodes) {
    if (node === next) next = next.nextSibling;
    else parent.insertBefore(node, next);
  }
  drawn.set(parent, now);
}

let view, isDue;

export function mount(given) {
  view = given;
  draw();
}

// If the focused element goes, the focus passes to the nearest part of the page that stays.
export function draw() {
  isDue = false;
  const around = [];
  for (let one = document.activeElement; one && one !== document.body; one = one.parentElement) around.push(one);
  patch(document.body, named([view()]));
  if (around.length && !around[0].isConnected) {
    const heir = around.find((one) => one.isConnected) ?? document.querySelector("main");
    if (heir.tabIndex < 0) heir.tabIndex = -1;
    heir.focus({ preventScroll: true });
  }
}

export function redraw() {
  if (!isDue) queueMicrotask(() => isDue && draw());
  isDue = true;
}
