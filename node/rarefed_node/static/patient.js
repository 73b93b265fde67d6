// One patient's risk, and why. The values go to the node and nowhere else, and are not stored.

import { action, button } from "./actions.js";
import { h } from "./dom.js";
import { choice, discard, draft, input, number } from "./fields.js";
import { note, notice, table } from "./parts.js";
import { post } from "./service.js";

const REASONS = 12;

const percent = (risk) => (risk < 0.001 ? "under 0.1%" : risk > 0.999 ? "over 99.9%" : `${(100 * risk).toFixed(1)}%`);

function control(field, values, place) {
  const { name, type, hint, choices } = field;
  if (type === "choice") return choice(name, values, place, choices.map((one) => [one.code ?? "", one.label]));
  return type === "number" ? number(name, values, place, { hint }) : input(name, values, place, { hint, type });
}

function why({ baseline, parts }, isBinary) {
  const ranked = Object.entries(parts).sort((a, b) => Math.abs(b[1]) - Math.abs(a[1]));
  const rest = ranked.splice(REASONS);
  if (rest.length) ranked.push([`The other ${rest.length} together`, rest.reduce((sum, [, part]) => sum + part, 0)]);
  const largest = Math.max(...ranked.map(([, part]) => Math.abs(part)));
  const line = ([name, part]) => [
    name,
    name,
    Math.abs(part) < 0.005 ? "no change" : part > 0 ? "raises" : "lowers",
    `× ${Math.exp(part).toFixed(2)}`,
    h("span", { class: `weight ${part > 0 ? "raises" : ""}`, style: `width: ${Math.round((90 * Math.abs(part)) / largest) || 0}px` }),
  ];
  const from = isBinary
    ? `A patient with the mean of every feature has a risk of ${percent(1 / (1 + Math.exp(-baseline)))}. Each feature multiplies those odds.`
    : "Each feature multiplies the odds of the likeliest outcome against the next.";
  return [h("h3", null, "Why"), h("p", null, from), table(["Feature", "Effect", "#Odds", "_Size"], ranked.map(line)), note("This shows what the model uses, and not what causes the outcome.")];
}

function answer({ risk, risks, label, threshold, explanation, notes }, { classes, horizon }, unknown) {
  const event = `"${classes[1]}"` + (horizon === null ? "" : ` by time ${horizon}`);
  const isFlagged = label === classes[1];
  return [
    notes.map((one) => notice(one)),
    risk !== null && [
      h("dl", { class: "glance" },
        h("div", null, h("dt", null, `The risk of ${event}`), h("dd", null, percent(risk))),
        h("div", null, h("dt", null, "The threshold from which a patient is flagged"), h("dd", null, percent(threshold)))),
      h("p", null, isFlagged ? "This patient is flagged, as the risk reaches the threshold. A flag is not a diagnosis." : "This patient is not flagged, as the risk is under the threshold."),
    ],
    risk === null && label !== null && table(["Outcome", "#Chance"], Object.entries(risks).map(([name, one]) => [name, name, percent(one)])),
    unknown.length > 0 && notice(`Left empty: ${unknown.join(", ")}.`),
    explanation && why(explanation, risk !== null),
  ];
}

export function patientForm(run, form) {
  const key = `patient ${run} ${JSON.stringify(form.fields)}`;
  const { values, last } = draft(key, { values: [], last: {} });
  const legend = form.needs_every_feature ? "This model needs every value" : "Leave empty what is not known";
  const fields = h("fieldset", null, h("legend", null, legend), form.fields.map((one, place) => control(one, values, place)));
  const given = ({ type }, text) => (!text ? null : type === "number" ? Number(text) : text);
  const patient = Object.fromEntries(form.fields.map((one, place) => [one.name, given(one, values[place])]));
  const asked = JSON.stringify(patient);
  const predict = async () => {
    const { predictions } = await post("predict", { run_id: run, patient, explain: true });
    Object.assign(last, { asked, prediction: predictions[0] });
  };
  const unknown = Object.keys(patient).filter((name) => patient[name] === null);
  return [
    action("predict", "Work out the risk", predict, { fields: [fields, button("Next patient", () => discard(key))], primary: true, reads: true }),
    // A risk is never shown beside values that it is not of.
    h("div", { role: "status" }, last.asked === asked && answer(last.prediction, form, unknown)),
  ];
}
