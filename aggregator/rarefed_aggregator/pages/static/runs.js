// The list of runs.

import { action } from "./actions.js";
import { h } from "./dom.js";
import { checkbox, draft } from "./fields.js";
import { badge, link, listed, note, pager, table, time } from "./parts.js";
import { may } from "./roles.js";
import { need } from "./service.js";

export function runsPage(me, cursor = "0") {
  const page = need(`runs?limit=50&cursor=${cursor}`);
  const ticks = draft("ticked runs");
  const ticked = Object.keys(ticks).filter((id) => ticks[id]);
  const line = (run) => [
    run.id,
    checkbox(ticks, run.id, { "aria-label": `Compare ${run.name} ${run.id}` }),
    [link(`run/${run.id}`, run.name), h("small", null, run.id)],
    badge(run.state),
    time(run.created_at),
    listed(run.waiting_for, 4),
  ];
  const compare = () => {
    location.hash = `compare/${ticked.join("/")}`;
    for (const id of ticked) delete ticks[id];
  };
  const empty = ["No runs yet. ", may(me, "operator") && link("new", "Start the first.")];
  return [
    h("h1", null, "Runs"),
    table(["_Compare", "Study", "State", "Started", "Waiting for"], page.data.map(line), empty),
    pager("runs", cursor, page.cursor),
    ticked.length > 1 ? action("compare", "Compare the ticked runs", compare, { reads: true }) : page.data.length > 1 && note("Tick two runs or more to compare them."),
  ];
}
