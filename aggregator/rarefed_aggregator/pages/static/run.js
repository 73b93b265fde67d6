// The dashboard's pages for one run, and for several side by side.

import { badge, count, field, figure, form, get, h, live, post, refresh, request, table } from "./ui.js";

const isActive = (run) => run.state === "running" || run.state === "waiting";

function headline(run) {
  const interval = run.within_site_interval?.map((bound) => bound.toFixed(3)).join(" to ");
  return run.within_site_auroc == null ? "–" : run.within_site_auroc.toFixed(3) + (interval ? ` (${interval})` : "");
}

// A link cannot carry the token, so files are fetched first and handed over as blobs.
async function save(route, name) {
  const href = URL.createObjectURL(await (await request(route)).blob());
  h("a", name ? { href, download: name } : { href, target: "_blank" }).click();
  setTimeout(() => URL.revokeObjectURL(href), 600_000);
}

function actions(run, canOperate) {
  const command = (route, body) => post(`runs/${run.id}/${route}`, body).then(refresh);
  const rounds = field("More rounds", { name: "rounds", type: "number", min: 1, value: 3, required: true });
  const takesRounds = run.study.goal === "train" && run.study.recipe !== "regression" && !run.study.privacy;
  const hasModel = run.study.goal !== "describe";
  const version = run.result_versions.at(-1);
  const route = (part) => `runs/${run.id}${part}?version=${version.number}`;
  const download = (label, part, name) => form([], label, () => save(route(part), name));
  return [
    version && run.result_version !== version.number &&
      h("p", { class: "note" }, `These are of version ${version.number}, which finished after ${version.round} rounds.`),
    version &&
      h("div", { class: "actions" },
        form([], "Open report", () => save(route("/report")), { primary: true }),
        download("Download report", "/report", `report-${run.id}.html`),
        hasModel && download("Model", "/model", `model-${run.id}.zip`),
        hasModel && download("ONNX", "/onnx", `model-${run.id}.onnx`),
        download("JSON", "", `result-${run.id}.json`)),
    canOperate &&
      h("div", { class: "actions" },
        takesRounds && form(rounds, "Add rounds", (values) => command("rounds", { rounds: Number(values.rounds) })),
        isActive(run) && form([], "Cancel run", () => command("cancel")),
        !isActive(run) && run.state !== "finished" && form([], "Resume", () => command("resume"))),
  ];
}

function waiting(run, canOperate) {
  const drop = (site) =>
    form([], `Go on without ${site}`, async () => {
      if (!confirm(`Leave ${site} out for the rest of this run?`)) return;
      await request(`runs/${run.id}/sites/${encodeURIComponent(site)}`, { method: "DELETE" });
      await refresh();
    });
  const rows = Object.entries(run.waiting_reasons).map(([site, why]) => [site, why, canOperate && drop(site)]);
  return rows.length > 0 && [h("h2", null, "Waiting for"), table(["Site", "Why", ""], rows)];
}

function results(run) {
  const rows = Object.entries(run.sites).map(([name, site]) => [
    site.external ? `${name} (external)` : name,
    count(site.rows),
    count(site.rounds_trained),
    figure(site.metrics, "auroc"),
    figure(site.performance?.local?.metrics, "auroc"),
    ...["brier", "calibration_slope", "macro_f1"].map((metric) => figure(site.metrics, metric)),
  ]);
  return [
    h("h2", null, "Sites, on their test rows"),
    run.within_site_auroc != null && h("p", null, `Within-site AUROC: ${headline(run)}, over ${run.within_site_sites.length} of these sites.`),
    table(["Site", "#Rows", "#Rounds", "#AUROC", "#AUROC alone", "#Brier", "#Calibration slope", "#Macro-F1"], rows),
    Object.entries(run.left_out).map(([site, why]) => h("p", { class: "note" }, `${site} ${run.sites[site]?.rounds_trained ? "has left" : "is left out"}: ${why}`)),
    run.warnings.length > 0 && [h("h2", null, "Warnings"), h("ul", null, run.warnings.map((one) => h("li", null, one)))],
  ];
}

export async function runPage(id) {
  const canOperate = (await get("whoami")).role !== "viewer";
  // Regions are redrawn separately, so that a running run does not take the focus from a button.
  let latest = { at: 0 };
  const load = () => {
    if (performance.now() - latest.at > 50 || !latest.run) latest = { at: performance.now(), run: get(`runs/${id}`) };
    return latest.run;
  };
  const part = (keys, draw) =>
    live(async () => Object.fromEntries(Object.entries(await load()).filter(([key]) => keys.includes(key))), draw, 1);
  let drawn = {};
  const curves = async () => {
    const { round, activity } = await load();
    const key = `${round} ${round && activity}`;
    if (drawn.key !== key) drawn = { key, html: await (await request(`runs/${id}/curves`)).text() };
    return drawn.html;
  };
  const heading = (run) => [
    h("h1", null, run.name, " ", badge(run.state)),
    h("p", { class: "note", role: "status" },
      `Run ${run.id}. ${run.rounds ? `Round ${run.round} of ${run.rounds}. ` : ""}${run.masked ? "Masked." : "Not masked."}`,
      run.privacy && ` Private: it has spent ε = ${run.privacy.epsilon}.`,
      run.activity && ` Now ${run.activity}.`),
    isActive(run) && h("progress", { value: run.round, max: run.rounds, "aria-label": "Rounds" }),
    h("p", { class: "alert" }, run.error ?? run.notices.find((one) => one.code === "constant-model")?.message),
  ];
  await load();
  return [
    part(["id", "name", "state", "round", "rounds", "masked", "privacy", "activity", "error", "notices"], heading),
    part(["id", "study", "state", "result_version", "result_versions"], (run) => actions(run, canOperate)),
    part(["id", "waiting_reasons"], (run) => waiting(run, canOperate)),
    // The aggregator's templates escape every name in this markup.
    live(curves, (html) => new DOMParser().parseFromString(html, "text/html").body.firstElementChild, 1),
    part(["sites", "within_site_auroc", "within_site_interval", "within_site_sites", "left_out", "warnings"], results),
  ];
}

export async function comparePage(...ids) {
  const runs = await Promise.all(ids.map((id) => get(`runs/${id}`)));
  const row = (title, cell) => [title, ...runs.map(cell)];
  const pooled = (title, name) => row(title, (run) => figure(run.pooled?.model.metrics, name));
  const sites = [...new Set(runs.flatMap((run) => Object.keys(run.sites)))].sort();
  const paired = await Promise.all(runs.map((run, n) => n > 0 && run.pooled?.model.rows && runs[0].pooled?.model.rows && get(`runs/${run.id}/compare/${ids[0]}`)));
  const signed = (x) => (x < 0 ? "" : "+") + x.toFixed(3);
  const less = ({ difference: d }) => (d ? signed(d.value) + (d.interval ? ` (${d.interval.map(signed).join(" to ")})` : "") : "–");
  return [
    h("h1", null, "Compare runs"),
    [...new Set(paired.flatMap((one) => one?.notes ?? []))].map((note) => h("p", { class: "notice" }, note)),
    table(["", ...runs.map((run) => `#${run.name}`)], [
      row("Run", (run) => h("a", { href: `#run/${run.id}` }, run.id)),
      row("State", (run) => badge(run.state)),
      row("Recipe", (run) => (run.study.goal === "train" ? run.study.recipe : run.study.goal)),
      row("Imbalance", (run) => (run.rounds && run.settings?.imbalance) || "–"),
      row("Hidden layers", (run) => (run.settings ? run.settings.hidden.join(", ") || "none" : "–")),
      row("Rounds", (run) => count(run.round)),
      row("Within-site AUROC", headline),
      ["Less the first run's", ...paired.map((one) => (one ? less(one) : "–"))],
      ["Curves side by side", ...paired.map((one) => (one ? form([], "Open", () => save(`runs/${one.first.id}/compare/${ids[0]}/report`)) : "–"))],
      row("Sites in the figures", (run) => run.pooled?.model.sites?.join(", ") ?? "–"),
      pooled("Brier score", "brier"),
      pooled("Calibration slope", "calibration_slope"),
      pooled("Macro-F1", "macro_f1"),
      ...sites.map((site) => row(`AUROC at ${site}`, (run) => figure(run.sites[site]?.metrics, "auroc"))),
    ]),
  ];
}
