// What has left the site: for all studies, for one, or for one of its runs.

import { action } from "./actions.js";
import { h } from "./dom.js";
import { count, folded, link, list, note, pager, plural, row, table, time } from "./parts.js";
import { need, save, watch } from "./service.js";

const ALL = "all";

const size = (bytes) => (bytes < 1e4 ? plural(bytes, "byte") : bytes < 1e7 ? `${count(Math.round(bytes / 1e3))} kB` : `${count(Math.round(bytes / 1e6))} MB`);

function contents({ readable, summed }) {
  return [
    readable.length > 0 && [h("p", null, "The coordinator can read, of this site alone:"), list(readable)],
    summed.length > 0 && [h("p", null, "Masked, so that it can read only the sites' sum:"), list(summed)],
  ];
}

function summary(query) {
  const { data, error } = watch(`ledger/summary?${query}`, { seconds: 15 });
  if (!data) return note(error?.message ?? "Adding up…");
  const line = (one) => [`${one.words} ${one.masked}`, [one.words, one.masked && " (sums masked)"], count(one.entries), one.bytes ? size(one.bytes) : "nothing"];
  return [
    h("p", null, `${plural(data.messages, "message")} left this site, with ${size(data.bytes)} in all.`),
    contents(data),
    folded("By kind", table(["What", "#Times", "#Sent"], data.lines.map(line))),
  ];
}

function filters(study, run) {
  const recent = watch("studies?limit=100", { seconds: Infinity }).data ?? [];
  const chosen = study !== ALL && need(`studies/${study}`, { seconds: 10 }).data;
  const studies = chosen && !recent.some((one) => one.id === study) ? [chosen, ...recent] : recent;
  const select = (label, value, options, place) =>
    h("label", null, label,
      h("select", { value, onchange: (event) => (location.hash = place(event.target.value)) },
        [[ALL, "All"], ...options].map(([value, words]) => h("option", { key: value, value }, words))));
  return [
    select("Study", study, studies.map((one) => [one.id, `${one.study.name}, ${time(one.first_seen)}`]), (id) => `ledger/${id}`),
    chosen && select("Run", run, chosen.runs.map((one) => [one.run_id, `${one.run_id}, ${time(one.first_seen)}`]), (id) => `ledger/${study}/${id}`),
  ];
}

function line(entry) {
  const exact = h("pre", null, `SHA-256 ${entry.sha256}\n${JSON.stringify(entry.figures, null, 1)}`);
  const terms = () => save(`ledger/${entry.id}/terms`, `terms-${entry.id}.safetensors`);
  return [
    entry.id,
    time(entry.at),
    [entry.study, entry.run_id && h("small", null, link(`ledger/${ALL}/${entry.run_id}`, entry.run_id))],
    folded([entry.words, entry.masked && " (sums masked)"],
      contents(entry),
      exact,
      entry.has_terms && action(`terms ${entry.id}`, "Download its terms", terms, { reads: true })),
    entry.bytes ? size(entry.bytes) : "nothing",
  ];
}

export function ledgerPage(_, study = ALL, run = ALL, cursor = "0") {
  const query = [study !== ALL && `study_id=${study}`, run !== ALL && `run_id=${run}`].filter(Boolean).join("&");
  const page = watch(`ledger?limit=50&cursor=${cursor}&${query}`, { seconds: 5 });
  const name = ["ledger", study, run].filter((part) => part !== ALL).join("-");
  return [
    h("h1", null, "Ledger", run !== ALL && ` of run ${run}`),
    h("p", null, "Everything that this node has sent, and your decisions. An entry is written before its message leaves."),
    row(filters(study, run), action("csv", "Download for an auditor", () => save(`ledger/csv?${query}`, `${name}.csv`), { reads: true })),
    h("h2", null, "What left"),
    summary(query),
    h("h2", null, "Entries, newest first"),
    page.data ? table(["When", "Study and run", "What", "Sent"], page.data.map(line)) : note(page.error?.message ?? "Loading…"),
    pager(`ledger/${study}/${run}`, cursor, page.cursor),
  ];
}
