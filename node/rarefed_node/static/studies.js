// The studies that the site has been asked to run. One is approved only on its own page.

import { action } from "./actions.js";
import { checker } from "./check.js";
import { h } from "./dom.js";
import { draft, input, number } from "./fields.js";
import { badge, count, folded, link, list, listed, note, notice, pager, plural, row, table, time } from "./parts.js";
import { json, need, post } from "./service.js";

const DECISIONS = { pending: "needs your decision", refused: "refused by our policy", withdrawn: "no longer asked" };

const hasRounds = ({ mode, study }) => mode === "together" && study.goal === "train" && study.recipe !== "regression" && !study.privacy;
const approval = (asked) => "Approved" + (hasRounds(asked) ? ` for up to ${plural(asked.rounds_approved, "round")}` : "");

function runBadge(run) {
  const words = { waiting: "waits for us", refused: { data: "failed on our data", policy: DECISIONS.refused, rejected: "rejected" }[run.code] };
  return badge(run.state, words[run.state] ?? run.state.replace("-", " "));
}

// Once a study is approved, what matters is how its latest run is doing.
const standing = (asked) => (asked.state === "approved" && asked.runs.length ? runBadge(asked.runs[0]) : badge(asked.state, DECISIONS[asked.state]));

function budget({ spent, reserved, left, max_epsilon: most }) {
  const limit = most === null ? "The site file sets no limit." : `${left} of ${most} is left.`;
  return [
    h("h2", null, "Privacy budget"),
    h("p", null, `Differentially private runs have spent ε = ${spent}, and have reserved ${reserved} more. ${limit}`),
    most > 0 && h("progress", { max: most, value: most - left, "aria-label": "Budget spent or reserved" }),
  ];
}

export function studiesPage(status, cursor = "0") {
  const page = need(`studies?limit=25&cursor=${cursor}`);
  const line = (asked) => [
    asked.id,
    [link(`study/${asked.id}`, asked.study.name), h("small", null, time(asked.first_seen))],
    [standing(asked), asked.state === "approved" && h("small", null, approval(asked))],
    asked.runs[0]?.to_do ?? (asked.state === "pending" ? "Read the study, then approve or reject it." : "Nothing."),
    [listed(asked.sites, 4), asked.unusual.map((one) => h("div", null, badge("failed", one.split(":")[0])))],
  ];
  return [
    h("h1", null, "Studies"),
    status.waiting.length > 0 &&
      h("div", { class: "notice" },
        h("strong", null, "Waiting for this site"),
        list(status.waiting.map((run) => [link(`study/${run.study_id}`, `Run ${run.run_id}`), `, of ${run.study}. ${run.words}`]))),
    table(["Study", "Where it stands", "What you must do", "Who takes part"], page.data.map(line), "No study has been sent yet."),
    pager("studies", cursor, page.cursor),
    budget(status.budget),
  ];
}

function runs(asked, work) {
  const line = (run) => {
    const step = work.find((one) => one.run_id === run.run_id && run.state === "running")?.step;
    const hasModel = run.state === "finished" && asked.study.goal !== "describe";
    return [
      run.run_id,
      [run.run_id, h("small", null, time(run.first_seen))],
      [runBadge(run), " ", step ? `Now ${step}.` : run.words, run.cause && h("small", { class: "words" }, run.cause)],
      run.to_do ?? "Nothing.",
      [hasModel && [link(`model/${run.run_id}`, "Model"), " "], link(`ledger/${asked.id}/${run.run_id}`, "Ledger")],
    ];
  };
  return table(["Run", "Where it stands", "What you must do", "_More"], asked.runs.map(line), "None is known.");
}

function decision(asked) {
  const typed = draft(`decision ${asked.id} ${asked.rounds_asked}`, { rounds: String(asked.rounds_asked) });
  const decide = (route, body, done) => post(`studies/${asked.id}/${route}`, body).then(() => done);
  const approve = () => decide("approve", { rounds: hasRounds(asked) ? Number(typed.rounds) : asked.rounds_asked }, "Approved.");
  const rounds = hasRounds(asked) && number("For up to this many rounds", typed, "rounds", { min: asked.rounds_asked, step: 1, required: true });
  const reason = input("Reason, for the coordinator", typed, "reason", { required: true, maxlength: 200, size: 30 });
  const words = {
    pending: asked.rounds_approved ? `${approval(asked)}. It now asks for ${count(asked.rounds_asked)}.` : "Nothing is sent until you approve it.",
    approved: `${approval(asked)}. Rejecting it now stops its runs.`,
    rejected: `Rejected: ${asked.rejection}. If you approve it after all, ask the coordinator to resume its run.`,
    refused: "None is needed: the site's policy refused it first.",
    withdrawn: "None is needed now. If its run is resumed, you are asked again.",
  };
  return h("section", null,
    h("h2", null, "Your decision"),
    h("p", null, words[asked.state]),
    row(
      ["pending", "rejected"].includes(asked.state) && action(`approve ${asked.rounds_asked}`, "Approve", approve, { fields: rounds, primary: true }),
      ["pending", "approved"].includes(asked.state) && action("reject", "Reject", () => decide("reject", { reason: typed.reason }, "Rejected."), { fields: reason })));
}

function setOut(line) {
  const [lead, ...items] = line.split("\n  - ");
  return [lead, list(items)];
}

export function studyPage(status, id) {
  const asked = need(`studies/${id}`, { seconds: 1 }).data;
  return [
    h("h1", null, asked.study.name, " ", standing(asked)),
    note(`Study ${asked.id}, first asked ${time(asked.first_seen)}.`),
    asked.unusual.map((one) => notice(h("strong", null, "Unusual. "), one)),
    h("h2", null, "Its runs"),
    runs(asked, status.work),
    h("h2", null, "What it asks"),
    list(asked.summary.map(setOut)),
    asked.sites.length > 12 && folded(`All ${count(asked.sites.length)} sites`, h("p", null, asked.sites.join(", "))),
    folded("The study, exactly", h("pre", null, JSON.stringify(asked.study, null, 1))),
    h("h2", null, "Our data"),
    checker(asked.id, asked.rounds_asked, () => json(`studies/${asked.id}/check`)),
    decision(asked),
  ];
}
