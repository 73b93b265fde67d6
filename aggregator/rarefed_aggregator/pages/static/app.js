// The dashboard. It can do nothing that the signed-in token could not do over REST.

import { all, badge, count, field, form, get, h, live, page, post, refresh, request, start, table, time } from "./ui.js";
import { comparePage, runPage } from "./run.js";

const EXAMPLE = `name: my-study
target: {column: outcome, classes: {no_event: [0], event: [1]}}
features:
  age: {type: number, unit: years, range: [18, 110]}
  smoker: {type: boolean}
  sex: {type: category, values: [female, male]}`;

function runsPage(cursor = "0") {
  const ticked = new Set();
  const compare = () => {
    if (ticked.size < 2) throw new Error("Tick two runs or more.");
    location.hash = `compare/${[...ticked].join("/")}`;
  };
  const tick = (run) =>
    h("input", {
      type: "checkbox",
      "aria-label": `Compare ${run.name} ${run.id}`,
      checked: ticked.has(run.id),
      onchange: (event) => (event.target.checked ? ticked.add(run.id) : ticked.delete(run.id)),
    });
  const draw = ([runs, next]) => [
    table(
      ["", "Study", "State", "#Round", "Started", "Waiting for"],
      runs.map((run) => [
        tick(run),
        [h("a", { href: `#run/${run.id}` }, run.name), h("small", null, run.id)],
        badge(run.state),
        `${run.round} / ${run.rounds}`,
        time(run.created_at),
        run.waiting_for.join(", "),
      ]),
      "No runs yet. Start one from a study.",
    ),
    next && h("p", null, h("a", { href: `#runs/${next.match(/cursor=(\d+)/)[1]}` }, "Older runs")),
  ];
  return [
    h("h1", null, "Runs"),
    live(() => page(`runs?limit=50&cursor=${cursor}`), draw),
    form([], "Compare the ticked runs", compare),
  ];
}

function newRunPage() {
  const study = h("textarea", { name: "study", rows: 18, required: true, spellcheck: "false", placeholder: EXAMPLE });
  const onchange = async (event) => (study.value = await event.target.files[0].text());
  const fields = [
    h("label", { class: "full" }, "Study, as YAML or JSON", study),
    field("Or load a file", { type: "file", accept: ".yaml,.yml,.json", onchange }),
  ];
  const submit = async (values) => (location.hash = `run/${(await post("runs", values.study)).id}`);
  return [h("h1", null, "Start a run"), form(fields, "Start run", submit, { primary: true })];
}

async function sitesPage() {
  const admin = (await get("whoami")).role === "admin";
  const made = h("div", { role: "status" });
  const invite = async ({ name }) => {
    const { invitation } = await post("sites", { name });
    made.replaceChildren(
      h("p", null, `Send this to ${name} privately. It works once, and is not shown again.`),
      h("pre", null, invitation),
    );
    await refresh();
  };
  const revoke = (site) =>
    form([], "Revoke", async () => {
      if (!confirm(`Revoke ${site.name}? It will need a new invitation.`)) return;
      await request(`sites/${encodeURIComponent(site.name)}`, { method: "DELETE" });
      await refresh();
    });
  const draw = (sites) => [
    h("p", null, `${count(sites.filter((site) => site.state === "online").length)} of ${count(sites.length)} online.`),
    table(
      ["Site", "State", "Certificate or invitation expires", ""],
      sites.map((site) => [site.name, badge(site.state), time(site.expires_at), admin && site.state !== "revoked" && revoke(site)]),
      "No sites yet.",
    ),
  ];
  return [
    h("h1", null, "Sites"),
    admin && [form(field("New site's name", { name: "name", required: true }), "Invite", invite), made],
    live(() => all("sites?limit=1000"), draw),
  ];
}

start({
  views: { runs: runsPage, run: runPage, new: newRunPage, sites: sitesPage, compare: comparePage },
  probe: "whoami",
  hint: "Use an API token. The first one is in admin.token, in the aggregator's state folder.",
});
