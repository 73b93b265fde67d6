// The dashboard. It can do nothing that the signed-in token could not do over REST.

import { auditPage, tokensPage } from "./access.js";
import { comparePage } from "./compare.js";
import { h } from "./dom.js";
import { newRunPage } from "./new-run.js";
import { may } from "./roles.js";
import { runPage } from "./run.js";
import { runsPage } from "./runs.js";
import { start } from "./shell.js";
import { sitesPage } from "./sites.js";

const only = (role, view) => (me, ...parts) =>
  may(me, role) ? view(me, ...parts) : [h("h1", null, "Not for this token"), h("p", null, `This page needs the role ${role}. Yours is ${me.role}.`)];

start({
  views: {
    runs: runsPage,
    run: runPage,
    compare: comparePage,
    new: only("operator", newRunPage),
    sites: sitesPage,
    tokens: only("admin", tokensPage),
    audit: only("admin", auditPage),
  },
  menu: (me) => ({
    runs: "Runs",
    ...(may(me, "operator") && { new: "Start a run" }),
    sites: "Sites",
    ...(may(me, "admin") && { tokens: "Tokens", audit: "Audit log" }),
  }),
  heartbeat: "whoami",
  hint: "Use an API token. The first one is in admin.token, in the aggregator's state folder.",
});
