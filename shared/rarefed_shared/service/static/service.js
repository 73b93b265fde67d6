// Requests to the page's own service, and data that follows it.

import { redraw } from "./dom.js";

const TOKEN = "rarefed-token";
const UNAVAILABLE = [0, 502, 503, 504];

export const isSignedIn = () => sessionStorage.getItem(TOKEN) !== null;
export const signIn = (token) => sessionStorage.setItem(TOKEN, token);
export const signOut = () => sessionStorage.removeItem(TOKEN);

const failure = (message, status) => Object.assign(new Error(message), { status });

// The whole answer, or an error with its `status`, which is 0 if none came.
export async function request(route, { method = "GET", body, headers, token, patience = 600 } = {}) {
  let response, content;
  try {
    response = await fetch(`v1/${route}`, {
      method,
      headers: { Authorization: `Bearer ${token ?? sessionStorage.getItem(TOKEN)}`, ...headers },
      body: typeof body === "object" ? JSON.stringify(body) : body,
      cache: "no-store",
      signal: AbortSignal.timeout(patience * 1000),
    });
    content = await response.blob();
  } catch {
    throw failure("The service did not answer.", 0);
  }
  if (response.ok) return { content, cursor: response.headers.get("Link")?.match(/cursor=(\d+)/)?.[1] };
  if (response.status === 401 && token === undefined) signOut();
  const isOurs = content.type === "application/problem+json";
  const detail = isOurs ? JSON.parse(await content.text()).detail : `A proxy answered ${response.status} for the service.`;
  throw failure(detail, response.status);
}

export async function json(route, options) {
  const text = await (await request(route, options)).content.text();
  return text && JSON.parse(text);
}

export const post = (route, body, headers) => json(route, { method: "POST", body, headers });
export const remove = (route) => json(route, { method: "DELETE" });

// A link cannot carry the token, so a file is fetched first.
async function fetched(route) {
  const href = URL.createObjectURL((await request(route)).content);
  setTimeout(() => URL.revokeObjectURL(href), 600_000);
  return href;
}

export async function save(route, name) {
  Object.assign(document.createElement("a"), { href: await fetched(route), download: name }).click();
}

// The tab comes first, since a browser blocks one that does not follow at once on a click.
export async function openTab(route) {
  const tab = open();
  if (!tab) throw new Error("The browser has blocked the new tab.");
  try {
    tab.location = await fetched(route);
  } catch (error) {
    tab.close();
    throw error;
  }
}

let followed = new Map();
let wanted = new Map();

async function load(entry) {
  const { route, options } = entry;
  const turn = (entry.turn = {});
  try {
    const { content, cursor } = await request(route, { patience: 30, ...options });
    const text = await content.text();
    if (entry.turn !== turn) return;
    const data = text === entry.text ? entry.data : (options.read ?? JSON.parse)(text);
    if (data !== entry.data || cursor !== entry.cursor || entry.error || entry.version !== options.version) redraw();
    Object.assign(entry, { text, data, cursor, error: null, version: options.version, heard: new Date() });
  } catch (error) {
    if (entry.turn !== turn) return;
    entry.error = error;
    redraw();
  }
  entry.turn = null;
  entry.due = performance.now() + 1000 * (entry.error ? 2 : (options.seconds ?? 2));
}

setInterval(() => {
  for (const entry of document.hidden ? [] : followed.values()) {
    const isOld = !entry.error && entry.version !== entry.options.version;
    if (!entry.turn && (isOld || performance.now() >= entry.due)) load(entry);
  }
}, 250);

// A route's latest `data`, `error` and next page's `cursor`, for as long as the view asks for it.
// It is fetched every so many `seconds`, whenever `version` changes, and again after any failure.
export function watch(route, options = {}) {
  const entry = wanted.get(route) ?? followed.get(route) ?? { route };
  const isNew = !entry.options;
  wanted.set(route, Object.assign(entry, { options }));
  if (isNew) load(entry);
  return entry;
}

export class NotYet extends Error {}

// The same, for a view that cannot be drawn without it. An outage leaves the last data in place.
export function need(route, options) {
  const entry = watch(route, options);
  if (entry.error && !UNAVAILABLE.includes(entry.error.status)) throw entry.error;
  if (entry.data === undefined) throw new NotYet();
  return entry;
}

// A list that fits no page of the service's.
export function needAll(route, options) {
  const items = [];
  for (let cursor = "0"; cursor; ) {
    const page = need(`${route}?limit=1000&cursor=${cursor}`, options);
    items.push(...page.data);
    cursor = page.cursor;
  }
  return items;
}

// Runs a view, and from then on follows just what it has asked for.
export function following(view) {
  wanted = new Map();
  const drawn = view();
  followed = wanted;
  return drawn;
}

export const outage = () => [...followed.values()].find((entry) => UNAVAILABLE.includes(entry.error?.status));

export function refresh() {
  const changing = [...followed.values()].filter((entry) => entry.options.seconds !== Infinity);
  return Promise.all(changing.map(load));
}
