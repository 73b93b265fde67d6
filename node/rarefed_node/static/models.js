// The finished models that the node holds, and how each did on the site's own patients.

import { action } from "./actions.js";
import { h } from "./dom.js";
import { count, difference, figure, folded, link, note, notice, pager, table, time } from "./parts.js";
import { patientForm } from "./patient.js";
import { need, save, watch } from "./service.js";

const FEW_EVENTS = 100;
const GROUPS = {
  model: "The shared model",
  recalibrated: "Recalibrated here",
  local: "Trained on our patients alone",
  left_out: "Trained without us",
  left_out_recalibrated: "Trained without us, recalibrated",
};
const FIGURES = { auroc: "#AUROC", brier: "#Brier score", sensitivity: "#Sensitivity", ppv: "#PPV", calibration_slope: "#Calibration slope" };

export function modelsPage(_, cursor = "0") {
  const page = need(`models?limit=25&cursor=${cursor}`, { seconds: 5 });
  const line = (model) => [model.run_id, link(`model/${model.run_id}`, model.study), model.run_id, time(model.received_at)];
  return [
    h("h1", null, "Models"),
    h("p", null, "Open one to see how it did here, and to work out a patient's risk."),
    table(["Study", "Run", "Finished"], page.data.map(line), "No run has finished with a model here yet."),
    pager("models", cursor, page.cursor),
  ];
}

function againstAlone({ local, gain }) {
  if (local?.metrics.auroc == null) return "There is no figure for a model trained on our patients alone.";
  const alone = `A model trained on our patients alone has ${local.metrics.auroc.toFixed(3)}.`;
  if (!gain?.interval) return alone;
  const [low, high] = gain.interval;
  const verdict = low > 0 ? "so joining helped here" : high < 0 ? "so ours alone did better here" : "which may be chance";
  return `${alone} The difference is ${difference(gain)}, ${verdict}.`;
}

function sentences(performance) {
  const { metrics, class_counts: counts } = performance.model;
  const rarest = Math.min(...Object.values(counts ?? { none: 0 }));
  if (metrics.auroc == null) return h("p", null, "Our test patients cannot show how well it ranks, as they lack one of the outcomes.");
  return [
    h("p", null,
      `Of two of our patients with different outcomes, the shared model ranks them the right way round ${Math.round(100 * metrics.auroc)}% `,
      `of the time (AUROC ${metrics.auroc.toFixed(3)}; chance is 0.5). ${againstAlone(performance)}`),
    rarest < FEW_EVENTS && notice(`Only ${rarest} of our test patients have the rarest outcome, so these figures are uncertain.`),
  ];
}

function figures(performance) {
  const subgroups = Object.entries(performance.subgroups).flatMap(([feature, levels]) =>
    Object.entries(levels).map(([value, group]) => [`${feature}: ${value}`, group]));
  const others = Object.entries(performance.comparisons).map(([name, group]) => [`Compared with: ${name}`, group]);
  const groups = [...Object.entries(GROUPS).map(([key, title]) => [title, performance[key]]), ...others, ...subgroups];
  const line = ([title, group]) => [
    title,
    title,
    Object.entries(group.class_counts ?? {}).map(([name, rows]) => `${name} ${count(rows)}`).join(", "),
    ...Object.keys(FIGURES).map((name) => figure(group.metrics, name)),
    group.by_construction ? h("small", null, "by construction") : figure(group.metrics, "observed_expected"),
  ];
  return table(["_Model or group", "Test rows", ...Object.values(FIGURES), "#Observed / expected"], groups.filter(([, group]) => group).map(line));
}

function results(run) {
  const { data, error } = watch(`models/${run}/results`, { seconds: 5 });
  if (!data) return note(error?.status === 404 ? "The node has no figures for this model." : (error?.message ?? "Loading…"));
  const [latest, ...earlier] = data;
  return [
    sentences(latest.performance),
    figures(latest.performance),
    note("Small figures are 95% intervals. Nothing is withheld here, and those with a small count have not left the node."),
    earlier.map((one) => folded(`The earlier version, after ${one.round} rounds`, figures(one.performance))),
  ];
}

export function modelPage(_, run) {
  const form = need(`models/${run}/form`, { seconds: 5 }).data;
  return [
    h("h1", null, form.study),
    note(`The model of run ${run}, with this site's own calibration.`),
    h("h2", null, "How it did here"),
    results(run),
    action("model", "Download the model", () => save(`models/${run}`, `model-${run}.zip`), { reads: true }),
    h("h2", null, "One patient's risk"),
    patientForm(run, form),
  ];
}
