// The node's page, for a hospital's clinician or data steward.

import { action } from "./actions.js";
import { checkPage } from "./check.js";
import { h } from "./dom.js";
import { ledgerPage } from "./ledger.js";
import { modelPage, modelsPage } from "./models.js";
import { alarm, badge, notice, time } from "./parts.js";
import { post } from "./service.js";
import { start } from "./shell.js";
import { studiesPage, studyPage } from "./studies.js";

function pausing({ paused }) {
  const [route, label, done] = paused ? ["resume", "Resume", "Resumed."] : ["pause", "Pause all work", "Paused. Runs that need this site will wait."];
  return action(route, label, () => post(route).then(() => done));
}

function above(status, isAway) {
  const state = isAway ? "not answering" : status.paused ? "paused" : status.connected ? "online" : "offline";
  return [
    h("div", { class: "bar" }, h("strong", null, status.site ?? "Not enrolled yet"), h("span", { role: "status" }, badge(state)), pausing(status)),
    !isAway && !status.connected && notice(`This node has no link to the coordinator: ${status.link}`),
    status.site_file_problem && alarm(h("strong", null, "The site file has a fault, and no work is done until it is mended. "), status.site_file_problem),
    status.alarms.map((one) =>
      alarm(
        h("strong", null, "Alarm. "),
        `The aggregator sent a false task in run ${one.run_id} (${time(one.at)}): ${one.cause} `,
        "This node did not answer it, and does no more for that run. Tell the other hospitals.")),
  ];
}

start({
  views: { studies: studiesPage, study: studyPage, models: modelsPage, model: modelPage, check: checkPage, ledger: ledgerPage },
  menu: () => ({ studies: "Studies", models: "Models", check: "Data check", ledger: "Ledger" }),
  above,
  heartbeat: "status",
  hint: "The token is in node.token, in the node's state folder.",
});
