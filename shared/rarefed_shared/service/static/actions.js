// Buttons and forms whose action happens once.

import { h, redraw } from "./dom.js";
import { outage, refresh } from "./service.js";

const DOUBLE_PRESS = 700; // ms

const busy = new Set();
let failed = {}; // only the latest, so that errors do not pile up
let isSettling = false;
let told = "";
let timer;

export const announcement = () => h("p", { class: "told", role: "status" }, told);

export function tell(text) {
  told = text;
  clearTimeout(timer);
  if (text) timer = setTimeout(() => tell(""), 6000);
  redraw();
}

export const forgetFailure = () => (failed = {});

// The second half of a double click, or of a held key, may land on a button that the first put there.
addEventListener("click", (event) => event.detail > 1 && event.target.closest("form > button") && event.preventDefault(), true);
addEventListener("keydown", (event) => event.repeat && event.target.closest("button, a") && [" ", "Enter"].includes(event.key) && event.preventDefault(), true);

async function carryOut(key, act, reads) {
  busy.add(key);
  failed = {};
  if (!reads) {
    isSettling = true;
    setTimeout(() => ((isSettling = false), redraw()), DOUBLE_PRESS);
  }
  redraw();
  try {
    const outcome = await act();
    if (typeof outcome === "string") tell(outcome);
  } catch (error) {
    const isUnsure = !reads && [0, 502, 504].includes(error.status);
    failed = { key, message: error.message + (isUnsure ? " It may have been done all the same." : "") };
  }
  if (!reads) await refresh();
  busy.delete(key);
  redraw();
}

// `key` tells it from the page's other actions. Text that `act` returns is announced. One that
// only `reads` changes nothing at the service. `ask` is a question to confirm first.
export function action(key, label, act, { fields, primary, reads, ask, about } = {}) {
  const isOff = () => busy.has(key) || (!reads && (isSettling || Boolean(outage())));
  const onsubmit = (event) => {
    event.preventDefault();
    if (!isOff() && (!ask || confirm(ask))) carryOut(key, act, reads);
  };
  const button = {
    class: primary && "primary",
    "aria-disabled": isOff() && "true", // a disabled button would lose the focus
    "aria-busy": busy.has(key) && "true",
    "aria-label": about && `${label} ${about}`,
  };
  return h("form", { key, onsubmit, autocomplete: "off" },
    fields,
    h("button", button, label),
    failed.key === key && h("p", { class: "alert", role: "alert" }, failed.message));
}

// For a change to the page alone.
export const button = (label, act, about) =>
  h("button", { type: "button", "aria-label": about && `${label} ${about}`, onclick: () => (act(), redraw()) }, label);
