// One run: where it stands, and the ways forward that the aggregator says can work.

import { action } from "./actions.js";
import { h } from "./dom.js";
import { choice, draft, number } from "./fields.js";
import { alarm, badge, folded, link, list, listed, note, plural, row, table, time } from "./parts.js";
import { curves, results } from "./results.js";
import { may } from "./roles.js";
import { need, needAll, post, remove } from "./service.js";

const GOALS = { train: "Trains a model", describe: "Describes the patients", validate: "Validates a model" };

const isActive = (run) => run.state === "running" || run.state === "waiting";

function heading(run) {
  return [
    h("h1", null, run.name, " ", badge(run.state)),
    note(
      `Run ${run.id}, started ${time(run.created_at)}. ${GOALS[run.goal]} at ${plural(run.sites.length, "site")}, ${run.masked ? "masked" : "NOT masked"}.`,
      run.privacy && ` It is differentially private, and has spent ε = ${run.privacy.epsilon}.`),
    isActive(run) && [
      h("progress", { value: run.progress, max: 1, "aria-label": "Progress" }),
      h("p", null, `About ${Math.round(100 * run.progress)}% done.`, run.state === "running" ? ` Now ${run.activity}.` : ` Next: ${run.activity}.`),
    ],
    run.error && alarm(run.error),
  ];
}

function goOnWithout(run, site) {
  const drop = () => remove(`runs/${run.id}/sites/${encodeURIComponent(site)}`).then(() => `${site} is left out.`);
  return action(`drop ${site}`, `Go on without ${site}`, drop, { ask: `Leave ${site} out for the rest of this run?` });
}

function obstacles(run, canOperate) {
  const droppable = new Set(canOperate ? run.can_go_without : []);
  const line = ([site, why]) => [site, site, why, droppable.has(site) && goOnWithout(run, site)];
  const waits = Object.entries(run.waiting_reasons);
  return h("section", null,
    waits.length > 0 && [h("h2", null, `Waiting for ${plural(waits.length, "site")}`), table(["Site", "Why", "_Action"], waits.map(line))],
    run.advice.length > 0 && [h("h3", null, "What to do"), list(run.advice)],
    row(run.refused_by.filter((site) => droppable.has(site)).map((site) => goOnWithout(run, site))));
}

function scoring(run, typed, command) {
  const isNew = (site) => ["online", "offline"].includes(site.state) && !run.took_part.includes(site.name);
  const sites = needAll("sites", { seconds: 10 }).filter(isNew).map(({ name }) => [name, name]);
  const score = () => command("sites", { name: typed.site }, `${typed.site} is asked to score the model.`);
  return sites.length > 0 && action("score", "Score the model there", score, { fields: choice("A new site", typed, "site", sites) });
}

function commands(me, run) {
  const typed = draft(`run ${run.id}`, { rounds: "3" });
  const can = (name) => run.commands.includes(name);
  const command = (route, body, done) => post(`runs/${run.id}/${route}`, body).then(() => done);
  const extend = () => command("rounds", { rounds: Number(typed.rounds), planned: run.rounds }, "Rounds were added.");
  const erase = async () => {
    await remove(`runs/${run.id}`);
    location.hash = "runs";
    return "The run was deleted.";
  };
  return row(
    can("resume") && action("resume", "Resume", () => command("resume", undefined, "Resumed.")),
    can("cancel") && action("cancel", "Cancel run", () => command("cancel", undefined, "Cancelled.")),
    can("extend") && action("extend", "Add rounds", extend, { fields: number("More rounds", typed, "rounds", { min: 1, step: 1, required: true }) }),
    can("score") && scoring(run, typed, command),
    can("delete") && may(me, "admin") && action("delete", "Delete", erase, { ask: "Delete this run, with its models and results, for good?" }),
    link(`new/${run.id}`, "Copy and change the study"));
}

export function runPage(me, id) {
  const pace = draft(`pace ${id}`, { seconds: 1 });
  const run = need(`runs/${id}/standing`, pace).data;
  pace.seconds = isActive(run) ? 0.5 : 3;
  const canOperate = may(me, "operator");
  const warnings = [...Object.entries(run.left_out).map(([site, why]) => `${site} is no longer in the run: ${why}`), ...run.warnings];
  return [
    heading(run),
    obstacles(run, canOperate),
    canOperate && commands(me, run),
    warnings.length > 0 && (warnings.length > 5 ? folded(plural(warnings.length, "warning"), list(warnings)) : h("div", { class: "notice" }, list(warnings))),
    run.state !== "finished" && [note(`Sites: ${listed(run.sites, 20)}.`), run.round > 0 && curves(run)],
    run.result_versions.length > 0 && results(run),
  ];
}
