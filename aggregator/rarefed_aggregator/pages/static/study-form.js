// The fields of a study.

import { button } from "./actions.js";
import { h } from "./dom.js";
import { choice, input, lines, number, tick } from "./fields.js";
import { folded } from "./parts.js";
import { needAll } from "./service.js";
import { MOST_COLUMNS, columnOf, hiddenKeys } from "./study-text.js";

const GOALS = [["train", "Train a model"], ["describe", "Describe the patients"], ["validate", "Validate a model"]];
const RECIPES = [
  ["default", "The default, for the best risks"],
  ["regression", "A regression, for odds or hazard ratios"],
  ["paper-balanced-mixup", "The paper's Balanced-MixUp"],
  ["paper-mixup", "The paper's MixUp"],
  ["paper-no-mixup", "The paper's, without mixing"],
];
const MODELS = [["formula", "A formula for the risk"], ["run", "The id of an earlier run"], ["column", "A column with a recorded risk"]];
const OUTCOMES = [["classes", "A class, such as dead or alive"], ["time-to-event", "The time to an event"], ["none", "None, or the earlier run's"]];
const TYPES = [["number", "Number"], ["boolean", "Yes or no"], ["category", "Category"], ["date", "Date"]];
const EACH = { hint: "one on each line", rows: 2, cols: 18 };

const group = (title, ...fields) => h("fieldset", null, h("legend", null, title), fields);
const hint = (words) => h("p", { class: "note wide" }, words);

// Entries that can be added and removed, down to the `fewest`.
function several(entries, noun, fields, { fewest, most, fresh }) {
  const entry = (one, place) =>
    h("fieldset", { "aria-label": `${noun} ${place + 1}` },
      fields(one),
      entries.length > fewest && button("Remove", () => entries.splice(place, 1), `${noun} ${place + 1}`));
  return [entries.map(entry), h("div", { class: "wide" }, entries.length < most && button(`Add a ${noun}`, () => entries.push(fresh())))];
}

function aim(form) {
  return group("The study",
    input("Name", form, "name", { required: true }),
    choice("Goal", form, "goal", GOALS),
    form.goal === "train" && choice("Recipe", form, "recipe", RECIPES),
    form.goal === "validate" && [choice("The model is", form, "modelKind", MODELS), input("The model", form, "model", { required: true, wide: true })]);
}

function outcome(form) {
  const ofClass = (one) => [input("Class", one, "name", { required: true }), lines("Its codes", one, "values", { ...EACH, required: true })];
  return group("The outcome",
    choice("Kind", form, "outcome", OUTCOMES.slice(0, form.goal === "train" ? 2 : 3)),
    form.outcome !== "none" && input("The outcome's column", form, "column", { required: true }),
    form.outcome === "classes" && [
      hint("Of two classes, the last is the event."),
      several(form.classes, "class", ofClass, { fewest: 2, most: 50, fresh: () => ({ name: "", values: "" }) }),
    ],
    form.outcome === "time-to-event" && [
      input("The time's column", form, "time", { required: true }),
      number("Risk by this time", form, "horizon", { required: true }),
      lines("Codes of the event", form, "event", { ...EACH, required: true }),
      lines("Codes of competing events", form, "competing", EACH),
    ]);
}

function column(one) {
  return [
    input("Column", one, "name", { size: 14 }),
    choice("Type", one, "type", TYPES),
    one.type === "number" && [input("Unit", one, "unit", { size: 6 }), number("Lowest", one, "low"), number("Highest", one, "high")],
    one.type === "category" && lines("Values", one, "values", EACH),
    input("Formula", one, "formula", { hint: "if derived", size: 14 }),
    tick("Predictor", one, "predicts"),
    ["boolean", "category"].includes(one.type) && tick("Report by it", one, "groups"),
  ];
}

function sites(form) {
  const listed = needAll("sites", { seconds: 10 }).filter((site) => site.state !== "revoked").map((site) => site.name);
  const names = [...new Set([...listed, ...Object.keys(form.sites)])];
  const chosen = names.filter((name) => form.sites[name] === true).length;
  return h("div", { class: "wide" },
    folded(chosen ? `Sites: ${chosen} chosen` : "Sites: all that have joined", h("div", { class: "wide" }, names.map((name) => tick(name, form.sites, name)))));
}

export function studyForm(form) {
  const hidden = hiddenKeys(form);
  return [
    aim(form),
    outcome(form),
    group("The columns",
      hint("Use the names that the hospitals have agreed on. A number outside its plausible values counts as missing."),
      several(form.columns, "column", column, { fewest: 0, most: MOST_COLUMNS, fresh: columnOf })),
    group("Patients and sites",
      lines("Include only patients for whom", form, "include", { hint: "one criterion on each line, such as age >= 18", rows: 2, wide: true }),
      sites(form),
      number("Fewest sites in a step", form, "fewest", { hint: "all, if empty", min: 1, step: 1 }),
      number("Differential privacy, ε", form, "epsilon", { hint: "none, if empty" })),
    form.goal === "train" &&
      group("Testing",
        input("Test on the patients for whom", form, "testWhen", { hint: "if empty, the recipe decides", size: 34 }),
        tick("Also leave out each site in turn", form, "leavesOut")),
    hint(hidden.length ? `The text also sets ${hidden.join(", ")}.` : "The text takes further settings."),
  ];
}
