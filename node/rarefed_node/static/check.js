// The site's data against a study.

import { action } from "./actions.js";
import { h } from "./dom.js";
import { draft, lastingDraft, lines, studyFile } from "./fields.js";
import { count, note, notice, table } from "./parts.js";
import { post } from "./service.js";

function findings({ verdict, at }) {
  const classes = Object.entries(verdict.class_counts).map(([name, rows]) => `${name} ${count(rows)}`);
  const unused = {
    "without an outcome": verdict.without_outcome,
    ...Object.fromEntries(Object.entries(verdict.excluded).map(([criterion, rows]) => [`excluded by ${criterion}`, rows])),
    blank: verdict.blank_rows,
  };
  return [
    h("p", null, h("strong", null, verdict.ok ? "We are ready for this study." : "We are not ready for this study.")),
    verdict.problems.map((one) => h("p", { class: "alert" }, one)),
    verdict.warnings.map((one) => notice(one)),
    verdict.columns.length > 0 && [
      h("p", null, `${count(verdict.rows)} rows (${classes.join(", ")})`, Object.entries(unused).map(([why, rows]) => rows > 0 && `; ${count(rows)} ${why}`), "."),
      table(
        ["The study's column", "Our column", "#Gaps", "#Of which out of range"],
        verdict.columns.map((one) => [one.name, one.name, one.source ?? "(absent)", count(one.gaps), count(one.out_of_range)]),
      ),
    ],
    note(`Checked at ${at.toLocaleTimeString()}. Nothing of this has left the node.`),
  ];
}

// A verdict is shown for as long as its `subject` is the same.
export function checker(key, subject, fetchVerdict, fields) {
  const last = draft(`check ${key}`);
  const check = async () => Object.assign(last, { verdict: await fetchVerdict(), at: new Date(), subject });
  return [
    action(`check ${key}`, "Check our data", check, { fields, reads: true }),
    h("div", { role: "status" }, last.subject === subject && findings(last)),
  ];
}

export function checkPage() {
  const typed = lastingDraft("study to check", () => ({ text: "" }));
  const fields = [lines("Study, as YAML or JSON", typed, "text", { rows: 12, required: true, wide: true }), studyFile(typed, "text")];
  return [
    h("h1", null, "Data check"),
    h("p", null, "Try a study on this site's data and policy before its run starts. Nothing is sent anywhere."),
    checker("typed", typed.text, () => post("check", typed.text), fields),
  ];
}
