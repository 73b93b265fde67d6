// API tokens, and the audit log.

import { action, button } from "./actions.js";
import { h } from "./dom.js";
import { choice, draft, input } from "./fields.js";
import { copyButton, pager, row, table, time } from "./parts.js";
import { ROLES } from "./roles.js";
import { need, needAll, post, remove } from "./service.js";

const secret = (made, shown) =>
  h("section", { key: made.name, class: "card" },
    h("h2", null, `The token for ${made.name}`),
    h("p", null, "Only its hash is stored, so it is not shown again once you reload this page."),
    h("pre", null, made.token),
    row(copyButton("Copy", made.token), button("I have kept it", () => shown.delete(made.name))));

export function tokensPage(me) {
  const tokens = needAll("tokens");
  const [typed, shown] = [draft("new token"), draft("new tokens", new Map())];
  const create = async () => {
    const made = await post("tokens", typed);
    shown.set(made.name, made);
    typed.name = "";
    return "The token was made.";
  };
  const fields = [
    input("New token's name", typed, "name", { required: true, pattern: "[^\\s]+", title: "No spaces" }),
    choice("Role", typed, "role", Object.entries(ROLES).map(([role, words]) => [role, `${role}: ${words}`])),
  ];
  const isLastAdmin = (token) => tokens.every((other) => other === token || other.role !== "admin");
  const revoke = ({ name }) => {
    const act = () => remove(`tokens/${encodeURIComponent(name)}`).then(() => (shown.delete(name), `${name} is revoked.`));
    return action(`revoke ${name}`, "Revoke", act, { about: name, ask: `Revoke ${name}?${name === me.name ? " That signs you out." : ""}` });
  };
  const line = (token) => [token.name, [token.name, token.name === me.name && " (you)"], token.role, time(token.created_at), !isLastAdmin(token) && revoke(token)];
  return [
    h("h1", null, "Tokens"),
    action("create", "Make token", create, { fields, primary: true }),
    [...shown.values()].reverse().map((made) => secret(made, shown)),
    table(["Name", "Role", "Made", "_Action"], tokens.map(line)),
  ];
}

export function auditPage(_, cursor = "0") {
  const page = need(`audit?newest_first=true&limit=100&cursor=${cursor}`, { seconds: 5 });
  return [
    h("h1", null, "Audit log"),
    table(["When", "Who", "Did", "To"], page.data.map((one) => [one.id, time(one.at), one.actor, one.action, one.subject])),
    pager("audit", cursor, page.cursor),
  ];
}
