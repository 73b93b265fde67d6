// The node's page, for the hospital's operator.

import { all, badge, count, field, figure, form, get, h, live, page, post, refresh, start, table, time } from "./ui.js";

function findings(check) {
  const classes = Object.entries(check.class_counts).map(([name, rows]) => `${name} ${count(rows)}`);
  return [
    h("p", null, h("strong", null, check.ok ? "Our data is ready for this study." : "Our data is not ready for this study.")),
    check.problems.map((one) => h("p", { class: "alert" }, one)),
    check.warnings.map((one) => h("p", { class: "notice" }, one)),
    check.columns.length > 0 && [
      h("p", null, `${count(check.rows)} rows (${classes.join(", ")}); ${count(check.without_outcome)} without an outcome; ${count(check.blank_rows)} blank.`),
      table(
        ["Feature", "Read from", "#Gaps", "#Of which out of range"],
        check.columns.map((one) => [one.name, one.source ?? "(absent)", count(one.gaps), count(one.out_of_range)]),
      ),
    ],
  ];
}

function checker(fields, run) {
  const result = h("div", { role: "status" });
  const act = async (values) => result.replaceChildren(h("div", null, findings(await run(values))));
  return [form(fields, "Check our data", act), result];
}

function card(asked) {
  const decide = (route, body) => post(`studies/${asked.id}/${route}`, body).then(refresh);
  const rounds = field("Up to this many rounds", { name: "rounds", type: "number", min: 1, value: asked.rounds_asked, required: true });
  const reason = field("Reason, for the coordinator", { name: "reason", required: true, maxlength: 200 });
  return h("section", { class: "card" },
    h("h3", null, asked.study.name, " ", badge(asked.state)),
    h("p", { class: "note" }, `Id ${asked.id}, first asked ${time(asked.first_seen)}.`, asked.rejection && ` Rejected: ${asked.rejection}`),
    h("ul", null, asked.summary.map((line) => h("li", null, line))),
    h("details", null, h("summary", null, "The study, exactly"), h("pre", null, JSON.stringify(asked.study, null, 1))),
    checker([], () => get(`studies/${asked.id}/check`)),
    h("div", { class: "actions" },
      asked.state !== "approved" && form(asked.study.goal === "train" && asked.study.recipe !== "regression" && !asked.study.privacy ? rounds : [], "Approve", (values) => decide("approve", { rounds: Number(values.rounds ?? 1) }), { primary: true }),
      asked.state !== "rejected" && form(reason, "Reject", (values) => decide("reject", values))));
}

function studiesPage() {
  const link = (status) => [
    h("h1", null, status.site ?? "Not enrolled yet", " ", badge(status.paused ? "paused" : status.connected ? "online" : "offline")),
    status.alarms.map((one) =>
      h("p", { class: "alert", role: "alert" },
        h("strong", null, "Alarm. "),
        `The aggregator sent a false task in run ${one.run_id} (${time(one.at)}): ${one.cause} `,
        "This node did not answer it, and does no more for that run. Tell the other hospitals.")),
    h("p", { class: "note" }, `Link: ${status.link}`),
    h("p", { class: "note" }, `Privacy budget, in ε: ${status.budget.spent} spent, ${status.budget.reserved} reserved, ${status.budget.left ?? "no limit on what is"} left.`),
    form([], status.paused ? "Resume" : "Pause all work", () => post(status.paused ? "resume" : "pause").then(refresh)),
  ];
  const work = (list) => list.map((one) => h("p", { role: "status" }, `${one.study} (run ${one.run_id}), ${one.step}: ${one.state}.`));
  const pendingFirst = (a, b) => (b.state === "pending") - (a.state === "pending");
  return [
    live(async () => ({ ...(await get("status")), work: null }), link),
    live(async () => (await get("status")).work, work),
    h("h2", null, "Studies"),
    live(() => all("studies"), (list) => (list.length ? [...list].sort(pendingFirst).map(card) : h("p", { class: "note" }, "No study has been sent yet."))),
  ];
}

function checkPage() {
  const study = h("textarea", { name: "study", rows: 12, required: true, spellcheck: "false" });
  return [
    h("h1", null, "Data check"),
    h("p", null, "Try a study on this site's data. Nothing is sent anywhere."),
    checker(h("label", { class: "full" }, "Study, as YAML or JSON", study), (values) => post("check", values.study)),
  ];
}

const GROUPS = {
  model: "Federated model",
  recalibrated: "Recalibrated here",
  local: "Our own model",
  left_out: "Trained without us",
  left_out_recalibrated: "Trained without us, recalibrated",
};
const FIGURES = { auroc: "#AUROC", brier: "#Brier", calibration_slope: "#Calibration slope", sensitivity: "#Sensitivity", ppv: "#PPV" };

function ownFigures({ study, round, performance }) {
  const subgroups = Object.entries(performance.subgroups).flatMap(([feature, levels]) =>
    Object.entries(levels).map(([value, group]) => [`${feature}: ${value}`, group]));
  const groups = [...Object.entries(GROUPS).map(([key, title]) => [title, performance[key]]), ...subgroups];
  const row = ([title, group]) => [
    title,
    Object.entries(group.class_counts).map(([name, rows]) => `${name} ${count(rows)}`).join(", "),
    ...Object.keys(FIGURES).map((name) => figure(group.metrics, name)),
    group.by_construction ? h("small", null, "by construction") : figure(group.metrics, "observed_expected"),
  ];
  return [
    h("h2", null, round ? `${study}, after ${round} rounds` : study),
    table(["", "Test rows", ...Object.values(FIGURES), "#Observed / expected"], groups.filter(([, group]) => group).map(row)),
  ];
}

async function resultsPage(run) {
  const link = (model) => [h("a", { href: `#results/${model.run_id}` }, model.study), model.run_id, count(model.round), time(model.received_at)];
  return [
    h("h1", null, "Results"),
    h("p", null, "This site's own figures, with nothing withheld. Those with a small count have not left it."),
    run ? (await get(`models/${run}/results`)).map(ownFigures) : table(["Study", "Run", "#Rounds", "Finished"], (await get("models")).map(link)),
  ];
}

async function ledgerPage(cursor = "0") {
  const [entries, next] = await page(`ledger?limit=100&cursor=${cursor}`);
  const figures = (entry) =>
    Object.keys(entry.figures).length > 0 &&
    h("details", null, h("summary", null, "Show"), h("pre", null, JSON.stringify(entry.figures, null, 1)));
  return [
    h("h1", null, "Ledger"),
    h("p", null, "Everything that this node has sent, and your decisions, newest first."),
    table(
      ["When", "Run", "What", "#Bytes", "SHA-256", "Readable figures"],
      entries.map((entry) => [
        time(entry.at),
        entry.run_id,
        [entry.kind, entry.masked && h("small", null, "masked")],
        count(entry.bytes),
        h("code", { title: entry.sha256 }, entry.sha256.slice(0, 12)),
        figures(entry),
      ]),
    ),
    next && h("p", null, h("a", { href: `#ledger/${next.match(/cursor=(\d+)/)[1]}` }, "Older entries")),
  ];
}

start({
  views: { studies: studiesPage, results: resultsPage, check: checkPage, ledger: ledgerPage },
  probe: "status",
  hint: "The token is in node.token, in the node's state folder.",
});
