// Sites, and their invitations.

import { action, button } from "./actions.js";
import { h } from "./dom.js";
import { draft, input } from "./fields.js";
import { badge, copyButton, count, notice, row, table, time } from "./parts.js";
import { may } from "./roles.js";
import { needAll, post, remove } from "./service.js";

const instructions = ({ name, expires_at: expiry }, invitation) => `You are invited to join our Rarefed federation as "${name}".

1. Install Rarefed on a machine in your hospital that can read your data. It needs no inbound port.
2. Write a file site.yaml with one line that names your table, such as:
   source: patients.xlsx
3. Start your node. The invitation works once, until ${new Date(expiry).toUTCString()}.
   rarefed node serve site.yaml --state state --join ${invitation}
4. Open http://127.0.0.1:8001 on that machine, and sign in with the token in state/node.token.
   Each study appears there, and nothing about your patients is sent until you approve it.`;

function invitation(made, shown) {
  return h("section", { key: made.name, class: "card" },
    h("h2", null, `The invitation for ${made.name}`),
    made.replaces && notice("The earlier invitation no longer works."),
    h("p", null, "Send it privately, since whoever has it can join as this site. It is not shown again once you reload this page."),
    h("pre", null, instructions(made, "INVITATION")),
    h("pre", { class: "secret", tabindex: 0 }, made.invitation),
    row(
      copyButton("Copy with the instructions", instructions(made, made.invitation)),
      copyButton("Copy the invitation alone", made.invitation),
      button("I have sent it", () => shown.delete(made.name))));
}

function inviting(sites, shown) {
  const typed = draft("new site", { name: "" });
  const name = typed.name.trim();
  const invite = async () => {
    shown.set(name, await post("sites", { name }));
    typed.name = "";
    return `${name} is invited.`;
  };
  const isInvited = sites.some((site) => site.name === name && site.state === "invited");
  const ask = isInvited && `${name} already has an invitation. A new one makes that one useless. Replace it?`;
  const fields = input("New site's name", typed, "name", { required: true });
  return [
    action("invite", isInvited ? "Replace its invitation" : "Invite", invite, { fields, ask, primary: true }),
    [...shown.values()].reverse().map((made) => invitation(made, shown)),
  ];
}

export function sitesPage(me) {
  const sites = needAll("sites");
  const shown = draft("invitations", new Map());
  const isAdmin = may(me, "admin");
  const inState = (...states) => sites.filter((site) => states.includes(site.state)).length;
  const others = ["invited", "expired", "revoked"].filter((state) => inState(state)).map((state) => `${count(inState(state))} ${state}`);
  const revoke = ({ name }) => {
    const act = async () => {
      await remove(`sites/${encodeURIComponent(name)}`);
      shown.delete(name);
      return `${name} is revoked.`;
    };
    return action(`revoke ${name}`, "Revoke", act, { about: name, ask: `Revoke ${name}? It will need a new invitation.` });
  };
  const line = (site) => [site.name, site.name, badge(site.state), ...(site.state === "revoked" ? ["", ""] : [time(site.expires_at), isAdmin && revoke(site)])];
  return [
    h("h1", null, "Sites"),
    isAdmin && inviting(sites, shown),
    h("p", null, `${count(inState("online"))} of ${count(inState("online", "offline"))} online.`, others.length > 0 && ` Also: ${others.join(", ")}.`),
    table(["Site", "State", "Certificate or invitation expires", "_Action"], sites.map(line), "No sites yet."),
  ];
}
