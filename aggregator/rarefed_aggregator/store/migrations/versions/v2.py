"""Format 2: a run's state holds a plan, its warnings and null figures have codes, and what it
had when it finished is kept as its first version.
"""

import io
import json
import zipfile
from collections import Counter
from typing import Any

import sqlalchemy as sa
from alembic import op

revision = "2"
down_revision = "1"

# Format 1 kept only the words.
_WARNINGS = {
    "THE MODEL IS CONSTANT": "constant-model",
    "did not score the model": "not-scored",
    "have not joined": "not-joined",
    "to validate on": "no-validation",
    "has values outside": "out-of-range",
    "may be in another unit": "other-unit",
    "nearly equals the outcome": "equals-outcome",
    " constant": "constant-column",
    " is empty": "empty-column",
}
_KEPT = (
    *("id", "created_at", "software", "status", "error", "commits", "events"),
    *("flows", "baseline", "last_round", "model_sha256", "pooled", "importance"),
)


def upgrade() -> None:
    connection = op.get_bind()
    for run_id in connection.scalars(sa.text("SELECT id FROM runs")).all():
        run = {"id": run_id}
        old = _read(connection.scalar(sa.text("SELECT state FROM runs WHERE id = :id"), run))
        query = sa.text('SELECT "key", content FROM rounds WHERE run_id = :id')
        rounds = {key: _read(content) for key, content in connection.execute(query, run)}
        new = _run(old)
        new["rounds_trained"] = _rounds_trained(rounds, old["round"])
        _keep_version(connection, new, _plan(old), rounds)
        if new["verifiable"]:
            new |= {"rounds_trained": {}, "results": {}, "pooled": None, "importance": {}}
        columns = {"state": json.dumps(new), "status": new["status"]}
        columns["round"] = new["training"]["findings"].get("round", 0)
        update = "UPDATE runs SET state = :state, status = :status, round = :round WHERE id = :id"
        connection.execute(sa.text(update), run | columns)
        if new["verifiable"]:
            connection.execute(sa.text("DELETE FROM rounds WHERE run_id = :id"), run)
            checkpoint = "run_id = :id AND \"key\" = 'checkpoint'"
            connection.execute(sa.text(f"DELETE FROM blobs WHERE {checkpoint}"), run)
        elif rounds:
            rows = [run | {"key": key, "content": json.dumps(one)} for key, one in rounds.items()]
            where = 'run_id = :id AND "key" = :key'
            connection.execute(sa.text(f"UPDATE rounds SET content = :content WHERE {where}"), rows)
    connection.execute(sa.text("DELETE FROM blobs WHERE \"key\" = 'masked sum'"))


def _rounds_trained(rounds: dict[int, Any], last: int) -> dict[str, int]:
    done = (one for number, one in rounds.items() if number <= last)
    return Counter(site for one in done for site in one["sites"] if site not in one["missing"])


def _keep_version(
    connection: sa.Connection, new: dict[str, Any], plan: dict[str, Any], rounds: dict[int, Any]
) -> None:
    """Format 1 kept the model that last finished, but lost its figures once the run trained on."""
    run, where = {"id": new["id"]}, "run_id = :id AND \"key\" = 'model'"
    if not (model := connection.scalar(sa.text(f"SELECT content FROM blobs WHERE {where}"), run)):
        return
    card = json.loads(zipfile.ZipFile(io.BytesIO(model)).read("model.json"))
    new["versions"] = [{"number": 1, "round": card["round"], "model_sha256": card["sha256"]}]
    plan["findings"]["round"] = card["round"]
    plan["added_rounds"] = card["round"] - plan["findings"]["models"]["final"]["settings"]["rounds"]
    result = new | {"status": "finished", "error": None, "error_code": None, "training": plan}
    result |= {
        "model_sha256": card["sha256"],
        "rounds_trained": _rounds_trained(rounds, card["round"]),
    }
    connection.execute(sa.text(f"UPDATE blobs SET \"key\" = 'model 1' WHERE {where}"), run)
    insert = sa.text("INSERT INTO blobs VALUES (:id, 'result 1', :content)")
    connection.execute(insert, run | {"content": json.dumps(result).encode()})


def _read(content: str) -> Any:
    def with_codes(part: dict[str, Any]) -> dict[str, Any]:
        if isinstance(part.get("reasons"), dict) and "macro_f1" in part:
            part["reason_codes"] = {name: _absence(why) for name, why in part["reasons"].items()}
        return part

    return json.loads(content, object_hook=with_codes)


def _absence(reason: str) -> str:
    if reason.startswith("withheld"):
        return "withheld"
    return "pending" if "next step" in reason else "undefined"


def _run(old: dict[str, Any]) -> dict[str, Any]:
    """No node could check a step that follows unproven ones. So an active run begins again now,
    and any other when it is next made active. Scoring that was under way is given up."""
    training = _plan(old)
    if old["visitor"]:
        old["status"] = "finished"
        old["warnings"].append(f"{old['visitor']} did not score the model. Rarefed was upgraded.")
    if begins_again := old["status"] == "active":
        training |= {"findings": {}, "stage": "profiling", "step": {"kind": "profile"}}
        old |= {"last_round": None, "model_sha256": None}
    for performance in (old["pooled"], *(one["performance"] for one in old["results"].values())):
        for key in ("model", "local", "left_out") if performance else ():
            if performance[key]:
                performance[key]["by_construction"] = old["settings"]["calibrate"]
    warnings = [
        {"code": next((_WARNINGS[w] for w in _WARNINGS if w in text), "other"), "message": text}
        for text in old["warnings"]
    ]
    return {key: old[key] for key in _KEPT} | {
        "format": 2,
        "error_code": old["error"] and "other",
        "serial": old["serial"] + 1,
        "training": training,
        "verifiable": begins_again,
        "excluded": old["left_out"],
        "warnings": warnings,
        "results": {
            site: {key: value for key, value in report.items() if key != "flags"}
            for site, report in old["results"].items()
        },
    }


def _plan(old: dict[str, Any]) -> dict[str, Any]:
    study, settings = old["study"], old["settings"]
    findings = {key: old[key] for key in ("scaling", "trials", "round")}
    if settings:
        plain = sum(len(feature["values"]) or 1 for feature in study["features"].values())
        inputs, outputs = len(old["scaling"] or ()) or plain, len(study["target"]["classes"])
        final = {key: old[key] for key in ("settings", "slope", "calibration")}
        predictor = {"widths": [inputs, *settings["hidden"], outputs]}
        findings["models"] = {"final": final | {"predictor": predictor}}
    plan = {"study": study, "roster": old["roster"], "added_rounds": old["added_rounds"]}
    return plan | {"findings": findings}
