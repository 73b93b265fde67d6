// What is typed lives in drafts, and not in the document, so no update or visit elsewhere loses it.

import { h, redraw } from "./dom.js";

const drafts = new Map();

// It is kept in memory, until the page is reloaded. So it may hold a patient's values, or a secret.
export function draft(key, initial = {}) {
  if (!drafts.has(key)) drafts.set(key, initial);
  return drafts.get(key);
}

const stored = (key) => `rarefed ${location.pathname} ${key}`;

// It also outlives the tab, so it is only for a study.
export function lastingDraft(key, initial) {
  const values = drafts.get(key) ?? draft(key, JSON.parse(localStorage.getItem(stored(key))) ?? initial());
  localStorage.setItem(stored(key), JSON.stringify(values));
  return values;
}

export function discard(key) {
  drafts.delete(key);
  localStorage.removeItem(stored(key));
}

function bound(values, name, property = "value") {
  const oninput = (event) => ((values[name] = event.target[property]), redraw());
  return { [property]: property === "value" ? (values[name] ?? "") : values[name] === true, oninput };
}

const labelled = (label, control, { hint, wide } = {}) =>
  h("label", { class: wide && "wide" }, h("span", null, label, hint && h("small", null, ` (${hint})`)), control);

export const input = (label, values, name, { hint, wide, ...more } = {}) =>
  labelled(label, h("input", { ...more, ...bound(values, name) }), { hint, wide });

export const number = (label, values, name, more) => input(label, values, name, { type: "number", step: "any", ...more });

export function lines(label, values, name, { hint, wide, rows, ...more }) {
  const size = { rows: Math.max(rows, values[name].split("\n", 8).length) };
  return labelled(label, h("textarea", { spellcheck: "false", ...size, ...more, ...bound(values, name) }), { hint, wide });
}

// `options` are pairs of a value and its words. One that is no longer among them becomes the first.
export function choice(label, values, name, options) {
  if (!options.some(([value]) => value === values[name])) values[name] = options[0][0];
  const listed = options.map(([value, words]) => h("option", { key: value, value }, words));
  return labelled(label, h("select", bound(values, name), listed));
}

export const checkbox = (values, name, more) => h("input", { type: "checkbox", ...more, ...bound(values, name, "checked") });
export const tick = (label, values, name) => h("label", { class: "tick" }, checkbox(values, name), label);

export function studyFile(values, name) {
  const onchange = async ({ target }) => {
    if (target.files.length && (!values[name] || confirm("Replace the text with this file?"))) values[name] = await target.files[0].text();
    target.value = "";
    redraw();
  };
  return labelled("Or load a file", h("input", { type: "file", accept: ".yaml,.yml,.json", onchange }));
}
