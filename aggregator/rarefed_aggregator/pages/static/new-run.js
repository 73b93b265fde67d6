// Writing a study, in a form or as text, and starting it. The aggregator checks it as it is typed.

import { action, button } from "./actions.js";
import { h } from "./dom.js";
import { discard, draft, lastingDraft, lines, studyFile } from "./fields.js";
import { link, listed, note, notice, plural, row } from "./parts.js";
import { need, post, watch } from "./service.js";
import { studyForm } from "./study-form.js";
import { MOST_COLUMNS, formOf, textOf } from "./study-text.js";

const EXAMPLE = `name: my-study
target: {column: outcome, classes: {no_event: [0], event: [1]}}
features:
  age: {type: number, unit: years, range: [18, 110]}
  smoker: {type: boolean}
  sex: {type: category, values: [female, male]}`;

// `agreed` has the text and the form when they last said the same, so that a look at the other
// one changes nothing.
function blank(text) {
  const form = formOf({});
  return { inForm: !text, text, form, agreed: { text: "", form: textOf(form) } };
}

async function showText(typed) {
  const form = textOf(typed.form);
  if (form !== typed.agreed.form) {
    const { yaml, problem } = await post("check", form);
    if (!yaml) throw new Error(problem);
    Object.assign(typed, { text: yaml, agreed: { text: yaml, form } });
  }
  typed.inForm = false;
}

async function showForm(typed) {
  const { text } = typed;
  if (text !== typed.agreed.text) {
    const { study, classes } = text.trim() ? await post("check", text) : { study: {} };
    if (!study) throw new Error("The form can show only a valid study. Mend the text first.");
    const form = formOf(study, classes);
    if (form.columns.length > MOST_COLUMNS) throw new Error(`The form takes up to ${MOST_COLUMNS} columns.`);
    Object.assign(typed, { form, agreed: { text, form: textOf(form) } });
  }
  typed.inForm = true;
}

function verdict(body) {
  const { data, error, version } = watch("check", { method: "POST", body, version: body, seconds: 5 });
  if (error) return notice(error.message);
  if (!data) return note("Checking…");
  if (data.problem) return h("p", { class: "alert" }, data.problem);
  if (version !== body) return note("Checking…");
  return [
    h("p", null,
      h("strong", null, "The study is valid. "),
      `It goes to ${plural(data.sites.length, "site")} (${listed(data.sites)}), ${data.masked ? "masked" : "NOT masked, which sites refuse by default"}. `,
      "Only they can tell whether they have its columns."),
    data.warnings.map((one) => notice(one)),
  ];
}

const freshKey = () => crypto.getRandomValues(new Uint32Array(4)).join("-");

export function newRunPage(_, copied) {
  const original = copied ? need(`runs/${copied}/study`, { read: String, seconds: Infinity }).data : "";
  const key = `study ${copied ?? "new"}`;
  const typed = lastingDraft(key, () => blank(original));
  const body = typed.inForm ? textOf(typed.form) : typed.text;
  // Until a run has started, the same study keeps its key, so sending it again starts no other.
  const sent = draft(`${key} sent`);
  const startRun = async () => {
    if (sent.body !== body) Object.assign(sent, { body, key: freshKey() });
    const run = await post("runs", body, { "Idempotency-Key": sent.key });
    sent.body = null;
    location.hash = `run/${run.id}`;
  };
  const isBlank = typed.inForm ? body === blank("").agreed.form : !body.trim();
  const fields = [
    typed.inForm
      ? studyForm(typed.form)
      : [lines("Study, as YAML or JSON", typed, "text", { rows: 18, required: true, wide: true, placeholder: EXAMPLE }), studyFile(typed, "text")],
    typed.inForm && /(^|\s)#/.test(typed.text) && h("p", { class: "note wide" }, "A change in the form drops the comments in the text."),
    h("div", { class: "wide", role: "status" }, !isBlank && verdict(body)),
  ];
  const change = () => (typed.inForm ? showText : showForm)(typed);
  return [
    h("h1", null, "Start a run"),
    copied && h("p", null, "This began as a copy of the study of run ", link(`run/${copied}`, copied), "."),
    row(
      action("switch", typed.inForm ? "Write it as text" : "Fill in a form", change, { reads: true }),
      button("Start afresh", () => confirm("Throw away what you have typed?") && discard(key))),
    action("start", "Start run", startRun, { fields, primary: true }),
  ];
}
