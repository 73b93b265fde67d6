// Runs side by side.

import { action } from "./actions.js";
import { h } from "./dom.js";
import { badge, count, difference, figure, link, listed, notice, table } from "./parts.js";
import { need, openTab, watch } from "./service.js";

const ONCE = { seconds: Infinity, patience: 120 };

function headline(run) {
  const interval = run.within_site_interval?.map((bound) => bound.toFixed(3)).join(" to ");
  return run.within_site_auroc == null ? "–" : [run.within_site_auroc.toFixed(3), interval && h("small", null, interval)];
}

// Those whose patients are in its figures.
const sitesOf = (run) => run.pooled?.model.sites ?? Object.keys(run.sites).filter((site) => !(site in run.left_out));

function otherSites(runs) {
  const all = [...new Set(runs.flatMap(sitesOf))].sort();
  const lacks = runs.map((run) => [run.id, all.filter((site) => !sitesOf(run).includes(site))]).filter(([, sites]) => sites.length);
  const which = lacks.map(([id, sites]) => `Run ${id} lacks ${listed(sites)}.`).join(" ");
  return which && notice(h("strong", null, "These runs cover different hospitals. "), which, " Their pooled figures are not of the same patients.");
}

export function comparePage(_, ...given) {
  const ids = [...new Set(given)];
  for (const id of ids) watch(`runs/${id}`, ONCE);
  const runs = ids.map((id) => need(`runs/${id}`, ONCE).data);
  const canPair = (run, place) => place > 0 && run.pooled?.model.rows > 0 && runs[0].pooled?.model.rows > 0;
  const pairs = runs.map((run, place) => (canPair(run, place) ? watch(`runs/${run.id}/compare/${ids[0]}`, ONCE).data : null));
  const line = (title, cell) => [title, title, ...runs.map(cell)];
  const pooled = (title, name) => line(title, (run) => figure(run.pooled?.model.metrics, name));
  const open = (run) => action(`curves ${run.id}`, "Open", () => openTab(`runs/${run.id}/compare/${ids[0]}/report`), { reads: true });
  const sites = [...new Set(runs.flatMap((run) => Object.keys(run.sites)))].sort();
  return [
    h("h1", null, "Compare runs"),
    otherSites(runs),
    [...new Set(pairs.flatMap((one) => one?.notes ?? []))].map((one) => notice(one)),
    table(["_Figure", ...runs.map((run) => `#${run.name}`)], [
      line("Run", (run) => link(`run/${run.id}`, run.id)),
      line("State", (run) => badge(run.state)),
      line("Recipe", (run) => (run.study.goal === "train" ? run.study.recipe : run.study.goal)),
      line("Privacy, in ε", (run) => run.privacy?.epsilon ?? "–"),
      line("Imbalance", (run) => (run.rounds && run.settings?.imbalance) || "–"),
      line("Hidden layers", (run) => (run.rounds && run.settings ? run.settings.hidden.join(", ") || "none" : "–")),
      line("Rounds", (run) => count(run.round)),
      line("Within-site AUROC", headline),
      line("Less the first run's", (_, place) => (pairs[place]?.difference ? difference(pairs[place].difference) : "–")),
      line("Curves side by side", (run, place) => (pairs[place] ? open(run) : "–")),
      line("Sites in the figures", (run) => listed(sitesOf(run))),
      pooled("Brier score", "brier"),
      pooled("Calibration slope", "calibration_slope"),
      pooled("Macro-F1", "macro_f1"),
      ...sites.map((site) => line(`AUROC at ${site}`, (run) => figure(run.sites[site]?.metrics, "auroc"))),
    ]),
  ];
}
