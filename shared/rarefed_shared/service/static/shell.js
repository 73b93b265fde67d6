// What surrounds every view: signing in, the menu, the address, and word that the service is away.

import { action, announcement, forgetFailure } from "./actions.js";
import { draw, h, mount } from "./dom.js";
import { discard, draft, input } from "./fields.js";
import { alarm, link } from "./parts.js";
import { NotYet, following, isSignedIn, need, outage, request, signIn, signOut, watch } from "./service.js";

const HEARTBEAT = { seconds: 2, patience: 6 };
const TITLE = document.title;

function signInView({ heartbeat, hint }) {
  const typed = draft("token");
  const enter = async () => {
    const token = typed.token.trim();
    if (!/^[ -~]+$/.test(token)) throw new Error("The token has characters that no token has. Copy it again.");
    await request(heartbeat, { token, patience: 20 });
    signIn(token);
    discard("token");
  };
  const fields = input("Token", typed, "token", { type: "password", required: true, size: 40, autofocus: true });
  return [h("h1", null, "Sign in"), h("p", null, hint), action("sign in", "Sign in", enter, { fields, primary: true, reads: true })];
}

function attempt(view) {
  try {
    return view();
  } catch (error) {
    if (error instanceof NotYet) return h("p", { class: "note", role: "status" }, "Loading…");
    if (error.status === undefined) throw error;
    return [h("h1", null, "This cannot be shown"), alarm(error.message), h("p", null, link("", "Go to the first page"))];
  }
}

function awayBanner({ error, heard }) {
  const age = heard ? ` What you see is from ${heard.toLocaleTimeString()}, and may be out of date.` : "";
  return h("p", { class: "alert away", role: "alert" }, error.message, age, " This page keeps trying, and what you typed is kept.");
}

// `views` maps the first part of the address after "#" to a function of the `heartbeat` route's
// data and the other parts. `menu` gives the views to link to, and `above` what is on every page.
export function start(app) {
  const leave = () => (signOut(), location.reload());
  const page = () => {
    const [name, ...rest] = location.hash.slice(1).split("/");
    const view = Object.hasOwn(app.views, name) ? name : Object.keys(app.views)[0];
    const [beat, content] = following(() => {
      if (!isSignedIn()) return [null, signInView(app)];
      const data = () => need(app.heartbeat, HEARTBEAT).data;
      return [watch(app.heartbeat, HEARTBEAT).data, attempt(() => app.views[view](data(), ...rest.map(encodeURIComponent)))];
    });
    const [away, menu] = [outage(), beat ? app.menu(beat) : {}];
    document.title = menu[view] ? `${menu[view]} · ${TITLE}` : TITLE;
    const links = Object.entries(menu).map(([place, words]) => h("a", { href: `#${place}`, "aria-current": place === view && "page" }, words));
    return [
      h("header", null, h("strong", null, TITLE), h("nav", null, links), isSignedIn() && h("button", { onclick: leave }, "Sign out")),
      h("main", { tabindex: -1, class: away && "stale" },
        away && awayBanner(away),
        beat && app.above?.(beat, Boolean(away)),
        h("div", { key: isSignedIn() && location.hash }, content),
        announcement()),
    ];
  };
  addEventListener("hashchange", () => {
    forgetFailure();
    draw();
    document.querySelector("main").focus({ preventScroll: true });
    scrollTo(0, 0);
  });
  mount(page);
  document.querySelector("[autofocus]")?.focus();
}
