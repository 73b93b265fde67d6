// A run's results. They are the report's own parts, so the two cannot disagree.

import { action } from "./actions.js";
import { h } from "./dom.js";
import { count, note, row, table } from "./parts.js";
import { openTab, save, watch } from "./service.js";

// The aggregator's templates escape every name in this markup.
const parsed = (html) => new DOMParser().parseFromString(html, "text/html").body;

// Each with its `title` and `nodes`. The first has what stands above all headings.
function partsOf(html) {
  const parts = [{ nodes: [] }];
  for (const node of [...parsed(html).querySelector("main").children]) {
    if (node.matches("h2")) parts.push({ title: node.textContent, nodes: [] });
    else parts.at(-1).nodes.push(node);
  }
  return parts;
}

export function curves(run) {
  const read = (html) => parsed(html).firstElementChild;
  return watch(`runs/${run.id}/curves`, { read, version: run.round, seconds: 10 }).data;
}

function downloads(run) {
  const versions = watch(`runs/${run.id}/versions`, { version: run.result_versions.length, seconds: Infinity }).data ?? [];
  const line = (version) => {
    const { number } = version;
    const get = (label, part, name, primary) =>
      action(`${label} ${number}`, label, () => (name ? save : openTab)(`runs/${run.id}${part}?version=${number}`, name), { reads: true, primary, about: `of version ${number}` });
    const file = (what, type) => `${what}-${run.id}-v${number}.${type}`;
    return [
      number,
      [`Version ${number}`, version.round > 0 && h("small", null, `after ${count(version.round)} rounds`)],
      [
        row(
          get("Open report", "/report", null, number === versions.length),
          get("Save report", "/report", file("report", "html")),
          get("JSON", "", file("result", "json")),
          version.has_model && get("Model", "/model", file("model", "zip")),
          version.has_onnx && get("ONNX", "/onnx", file("model", "onnx"))),
        version.note && h("small", { class: "words" }, `No ONNX. ${version.note}`),
      ],
    ];
  };
  return table(["Result", "Downloads"], versions.map(line).reverse(), "Loading…");
}

export function results(run) {
  const latest = run.result_versions.length;
  const report = watch(`runs/${run.id}/report?version=${latest}`, { read: partsOf, seconds: Infinity, patience: 120 });
  const [above, summary, ...rest] = report.data ?? [];
  return h("section", null,
    h("h2", null, "Results"),
    run.result_version !== latest && note(`These are of version ${latest}. The run has not finished since.`),
    downloads(run),
    summary
      ? [
          above.nodes.filter((node) => node.matches(".alert")),
          summary.nodes,
          rest.map(({ title, nodes }) => h("details", { key: title, class: "part" }, h("summary", null, title), nodes)),
        ]
      : note(report.error?.message ?? "Loading…"));
}
