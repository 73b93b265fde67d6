// What the dashboard and the node's page share. Text only ever enters a page as a text node.

const TOKEN = "rarefed-token";

export function h(tag, properties, ...children) {
  const element = document.createElement(tag);
  for (const [name, value] of Object.entries(properties ?? {})) {
    if (name.startsWith("on")) element.addEventListener(name.slice(2), value);
    else if (value !== false && value != null) element.setAttribute(name, value === true ? "" : value);
  }
  element.append(...children.flat(Infinity).filter((child) => child != null && child !== false));
  return element;
}

export const badge = (state) => h("span", { class: `badge ${state}` }, state);
export const time = (text) => new Date(text).toLocaleString([], { dateStyle: "medium", timeStyle: "short" });
export const count = (n) => n?.toLocaleString() ?? "–";
export const field = (label, attributes) => h("label", null, label, h("input", attributes));

// A column whose title starts with "#" holds numbers.
export function table(titles, rows, empty = "Nothing yet.") {
  if (!rows.length) return h("p", { class: "note" }, empty);
  const kind = (place) => (titles[place].startsWith("#") ? "n" : null);
  const head = titles.map((title, i) => h("th", { scope: "col", class: kind(i) }, title.replace(/^#/, "")));
  const body = rows.map((row) => h("tr", null, row.map((cell, i) => h("td", { class: kind(i) }, cell))));
  return h("div", { class: "scroll" }, h("table", null, h("thead", null, h("tr", null, head)), h("tbody", null, body)));
}

export function figure(metrics, name) {
  if (metrics?.[name] == null) {
    const reason = metrics?.reasons[name] ?? "";
    return h("span", { title: reason }, metrics?.reason_codes[name] === "withheld" ? "withheld" : "–");
  }
  const interval = metrics.intervals[name]?.map((bound) => bound.toFixed(2)).join(" to ");
  return [metrics[name].toFixed(3), interval && h("small", null, interval)];
}

export async function request(route, { method = "GET", body, token = sessionStorage.getItem(TOKEN) } = {}) {
  const response = await fetch(`v1/${route}`, {
    method,
    headers: { Authorization: `Bearer ${token}` },
    body: typeof body === "object" ? JSON.stringify(body) : body,
  }).catch(() => {
    throw new Error("The service cannot be reached.");
  });
  if (response.ok) return response;
  const problem = await response.json().catch(() => ({ detail: response.statusText }));
  throw Object.assign(new Error(problem.detail), { status: response.status });
}

export const get = async (route) => (await request(route)).json();
export const post = async (route, body) => (await request(route, { method: "POST", body })).json();

// One page of a list, and the route of the next.
export async function page(route) {
  const response = await request(route);
  return [await response.json(), response.headers.get("Link")?.match(/\/v1\/(.*)>/)[1]];
}

export async function all(route) {
  const [items, next] = await page(route);
  return next ? [...items, ...(await all(next))] : items;
}

// A form that shows its own error in place.
export function form(fields, label, act, { primary = false } = {}) {
  const problem = h("p", { class: "alert", role: "alert" });
  const onsubmit = async (event) => {
    event.preventDefault();
    if (event.target.ariaBusy) return;
    [problem.textContent, event.target.ariaBusy] = ["", "true"];
    try {
      await act(Object.fromEntries(new FormData(event.target)));
    } catch (error) {
      problem.textContent = error.message;
    }
    event.target.ariaBusy = null;
  };
  return h("form", { onsubmit }, fields, h("button", { class: primary ? "primary" : null }, label), problem);
}

let current = { leaving: new AbortController(), refreshers: [] };

// A region that follows `load`. It is redrawn only when the data changes, so that focus and
// half-typed text survive.
export function live(load, draw, seconds = 2) {
  const [region, problem] = [h("div"), h("p", { class: "alert", role: "alert" })];
  const { leaving, refreshers } = current;
  let shown, timer;
  const refresh = async () => {
    try {
      const data = await load();
      const key = JSON.stringify(data);
      if (key !== shown) region.replaceChildren(h("div", null, draw(data)));
      [shown, problem.textContent] = [key, ""];
    } catch (error) {
      if (error.status === 401) return signOut();
      problem.textContent = error.message;
    }
    clearTimeout(timer);
    timer = setTimeout(() => leaving.signal.aborted || refresh(), seconds * 1000);
  };
  refreshers.push(refresh);
  refresh();
  return [problem, region];
}

export const refresh = () => Promise.all(current.refreshers.map((one) => one()));

function signOut() {
  sessionStorage.removeItem(TOKEN);
  location.reload();
}

// `views` maps the first part of the address after "#" to a function that makes the page.
export function start({ views, probe, hint }) {
  const [main, leave] = [document.querySelector("main"), document.querySelector("header button")];
  const signIn = async ({ token }) => {
    await request(probe, { token: token.trim() });
    sessionStorage.setItem(TOKEN, token.trim());
    show();
  };
  const show = async () => {
    current.leaving.abort();
    const mine = (current = { leaving: new AbortController(), refreshers: [] });
    const signedIn = sessionStorage.getItem(TOKEN) !== null;
    leave.hidden = !signedIn;
    const [name, ...rest] = location.hash.slice(1).split("/");
    const view = Object.hasOwn(views, name) ? name : Object.keys(views)[0];
    for (const link of document.querySelectorAll("nav a")) {
      link.ariaCurrent = signedIn && link.hash === `#${view}` ? "page" : null;
    }
    let content;
    try {
      const token = field("Token", { name: "token", type: "password", required: true, size: 40 });
      content = signedIn
        ? await views[view](...rest.map(encodeURIComponent))
        : [h("h1", null, "Sign in"), h("p", null, hint), form(token, "Sign in", signIn, { primary: true })];
    } catch (error) {
      if (error.status === 401) return signOut();
      content = h("p", { class: "alert" }, error.message);
    }
    if (mine !== current) return;
    main.replaceChildren(h("div", null, content));
    (signedIn ? main : main.querySelector("input")).focus({ preventScroll: true });
  };
  leave.addEventListener("click", signOut);
  addEventListener("hashchange", show);
  show();
}
