// Between a study and what its form holds. What the form has no field for is carried in `rest`.

export const MOST_COLUMNS = 200;

const text = (value) => String(value ?? "");
const joined = (values) => (values ?? []).join("\n");
const split = (lines) => lines.split("\n").map((one) => one.trim()).filter(Boolean);

export function columnOf(name = "", { type = "number", unit, range, values, formula } = {}, more = {}) {
  const [low, high] = range ?? [];
  return { name, type, unit: text(unit), low: text(low), high: text(high), values: joined(values), formula: text(formula), predicts: true, ...more };
}

// `classes` are the names of the target's, in order.
export function formOf({ name, goal = "train", target, features, columns, include, model, recipe = "default", privacy, federation, evaluation, ...rest }, classes) {
  const { sites = [], min_sites: fewest, ...moreFederation } = federation ?? {};
  const { subgroups = [], test_when: testWhen, leave_one_site_out: leavesOut, ...moreEvaluation } = evaluation ?? {};
  const { epsilon, ...morePrivacy } = privacy ?? {};
  const [modelKind, given] = Object.entries(model ?? { formula: "" })[0];
  const declared = (listed, predicts) => Object.entries(listed ?? {}).map(([name, one]) => columnOf(name, one, { predicts, groups: subgroups.includes(name) }));
  return {
    name: text(name), goal, recipe, modelKind, model: given, include: joined(include), epsilon: text(epsilon),
    outcome: target?.type ?? (target || goal === "train" ? "classes" : "none"),
    column: text(target?.column), time: text(target?.time), horizon: text(target?.horizon),
    event: joined(target?.event), competing: joined(target?.competing),
    classes: target?.classes
      ? classes.map((name) => ({ name, values: joined(target.classes[name]) }))
      : [{ name: "no event", values: "0" }, { name: "event", values: "1" }],
    columns: name ? [...declared(features, true), ...declared(columns, false)] : [columnOf()],
    sites: Object.fromEntries(sites.map((site) => [site, true])), fewest: text(fewest), testWhen: text(testWhen), leavesOut,
    rest: { ...rest, federation: moreFederation, evaluation: moreEvaluation, privacy: morePrivacy },
  };
}

// An object would sort names that look like numbers, and the order of classes says which is the event.
class Ordered {
  constructor(pairs) {
    this.pairs = pairs;
  }
}

function written(value) {
  if (Array.isArray(value)) return `[${value.map(written).join(", ")}]`;
  if (typeof value !== "object" || value === null) return JSON.stringify(value);
  const pairs = (value instanceof Ordered ? value.pairs : Object.entries(value)).map(([name, one]) => [name, written(one)]);
  const given = pairs.filter(([, one]) => ![undefined, '""', "{}"].includes(one));
  return `{${given.map(([name, one]) => `${JSON.stringify(name)}: ${one}`).join(", ")}}`;
}

const orNone = (values) => (values.length ? values : undefined);

function declaration({ type, unit, low, high, values, formula }) {
  const isNumber = type === "number";
  return {
    type,
    unit: isNumber ? unit : "",
    range: isNumber && (low || high) ? [low, high] : "",
    values: type === "category" ? split(values) : "",
    formula,
  };
}

function targetOf(form) {
  const { outcome, column, time, horizon } = form;
  if (outcome === "time-to-event") return { type: outcome, time, column, event: split(form.event), competing: orNone(split(form.competing)), horizon };
  return outcome === "classes" ? { column, classes: new Ordered(form.classes.map((one) => [one.name, split(one.values)])) } : "";
}

// As JSON, in which a name that was typed twice stands twice, for the aggregator to refuse.
export function textOf(form) {
  const { rest, goal } = form;
  const named = form.columns.filter((one) => one.name || written(declaration(one)) !== written(declaration(columnOf())));
  const declared = (predicts) => new Ordered(named.filter((one) => one.predicts === predicts).map((one) => [one.name, declaration(one)]));
  const trains = goal === "train";
  return written({
    name: form.name,
    goal: trains ? "" : goal,
    target: targetOf(form),
    columns: declared(false),
    features: declared(true),
    include: orNone(split(form.include)),
    model: goal === "validate" ? { [form.modelKind]: form.model } : "",
    recipe: trains && form.recipe !== "default" ? form.recipe : "",
    ...rest,
    federation: { sites: orNone(Object.keys(form.sites).filter((site) => form.sites[site])), min_sites: form.fewest, ...rest.federation },
    evaluation: {
      subgroups: orNone(named.filter((one) => one.groups && ["boolean", "category"].includes(one.type)).map((one) => one.name)),
      test_when: trains ? form.testWhen : "",
      leave_one_site_out: (trains && form.leavesOut) || "",
      ...rest.evaluation,
    },
    privacy: form.epsilon && { epsilon: form.epsilon, ...rest.privacy },
  });
}

// The keys that only the text can change.
export const hiddenKeys = ({ rest }) =>
  Object.entries(rest).flatMap(([key, value]) => (typeof value === "object" ? Object.keys(value).map((part) => `${key}.${part}`) : [key]));
