// Small parts of a page.

import { button, tell } from "./actions.js";
import { h } from "./dom.js";

const TIME = new Intl.DateTimeFormat([], { dateStyle: "medium", timeStyle: "short" });
const COUNT = new Intl.NumberFormat("en");
const TONES = {
  good: ["finished", "online", "approved"],
  busy: ["running"],
  warn: ["waiting", "pending", "invited", "paused", "offline"],
  bad: ["failed", "revoked", "expired", "rejected", "refused", "not answering"],
};

export const time = (text) => TIME.format(new Date(text));
export const count = (n) => (n == null ? "–" : COUNT.format(n));
export const plural = (n, noun) => `${count(n)} ${noun}${n === 1 ? "" : "s"}`;
export const listed = (names, most = 8) =>
  names.slice(0, most).join(", ") + (names.length > most ? ` and ${count(names.length - most)} more` : "");

export const badge = (state, words = state) =>
  h("span", { class: `badge ${Object.keys(TONES).find((tone) => TONES[tone].includes(state)) ?? ""}` }, words);
export const link = (place, ...words) => h("a", { href: `#${place}` }, words);
export const note = (...words) => h("p", { class: "note" }, words);
export const notice = (...words) => h("p", { class: "notice" }, words);
export const alarm = (...words) => h("p", { class: "alert", role: "alert" }, words);
export const list = (items) => items.length > 0 && h("ul", null, items.map((one) => h("li", null, one)));
export const folded = (title, ...content) => h("details", null, h("summary", null, title), content);
export const row = (...controls) => h("div", { class: "actions" }, controls);

// Each row starts with its key. A column whose title starts with "#" holds numbers, and the title
// of one that starts with "_" is only for screen readers.
export function table(titles, rows, empty = "Nothing yet.") {
  if (!rows.length) return note(empty);
  const kind = (place) => titles[place].startsWith("#") && "n";
  const shown = (place) => place > 0 && !titles[place].startsWith("_") && titles[place];
  const head = titles.map((title, place) =>
    h("th", { scope: "col", class: kind(place) }, h("span", { class: title.startsWith("_") && "unseen" }, title.replace(/^[#_]/, ""))));
  const body = rows.map(([key, ...cells]) => h("tr", { key }, cells.map((cell, place) => h("td", { class: kind(place), "data-title": shown(place) }, cell))));
  const isWords = titles.length > 2 && !titles.some((_, place) => kind(place));
  return h("div", { class: "scroll", tabindex: 0 }, h("table", { class: isWords && "stacks" }, h("thead", null, h("tr", null, head)), h("tbody", null, body)));
}

// The links from one page of a list, which is shown at `place/CURSOR`.
export const pager = (place, cursor, next) => row(cursor !== "0" && link(place, "Newest"), next && link(`${place}/${next}`, "Older"));

export function figure(metrics, name) {
  if (metrics?.[name] == null) {
    return h("span", { title: metrics?.reasons[name] }, metrics?.reason_codes[name] === "withheld" ? "withheld" : "–");
  }
  const interval = metrics.intervals[name]?.map((bound) => bound.toFixed(2)).join(" to ");
  return [metrics[name].toFixed(3), interval && h("small", null, interval)];
}

const signed = (x) => (x < 0 ? "−" : "+") + Math.abs(x).toFixed(3);
export const difference = ({ value, interval }) => signed(value) + (interval ? ` (95% interval ${interval.map(signed).join(" to ")})` : "");

// A browser offers its clipboard only over HTTPS or on the same machine.
export function copyButton(label, text) {
  const copy = async () => {
    try {
      await navigator.clipboard.writeText(text);
      tell("Copied.");
    } catch {
      tell("The browser did not allow that. Select the text, and copy it by hand.");
    }
  };
  return button(label, copy);
}
