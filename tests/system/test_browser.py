from playwright.sync_api import expect

from rarefed_aggregator.run.machine import Machine
from rarefed_shared import documents
from rarefed_shared.plan.proof import TOTAL
from tests.support import cohorts
from tests.support.browser import chromium, sign_in
from tests.support.waiting import until

MARKUP = "<img src=x onerror=alert(1)>"


def press(page, name):
    page.get_by_role("button", name=name, exact=True).first.press("Enter")


def start(page, text):
    page.get_by_role("link", name="Start a run").press("Enter")
    page.get_by_label("Study, as YAML or JSON").fill(text)
    press(page, "Start run")


def test_a_run_from_sign_in_to_report_on_a_narrow_screen(stack):
    client = stack.federation(sizes={"south": 300})
    node = stack.node("north", cohorts.frame(400, 5), {"approval": "manual"})
    study = documents.to_yaml(cohorts.quick(name=MARKUP))
    expect.set_options(timeout=30_000)
    with chromium(viewport={"width": 380, "height": 800}) as context:
        hosts = set()
        context.on("request", lambda request: hosts.add(request.url.split("/")[2]))
        dashboard = sign_in(context, client.url, stack.token)
        start(dashboard, study.replace("recipe:", "recipie:"))
        expect(dashboard.get_by_role("alert")).to_contain_text('did you mean "recipe"')
        start(dashboard, study)
        expect(dashboard.get_by_text("awaiting its operator's approval")).to_be_visible()

        hospital = sign_in(context, node.url, (stack.folder / "north/state/node.token").read_text())
        expect(hospital.get_by_text("Reads these columns: age, chol, smoker, sex.")).to_be_visible()
        press(hospital, "Check our data")
        expect(hospital.get_by_text("Our data is ready for this study.")).to_be_visible()
        press(hospital, "Approve")

        expect(dashboard.get_by_role("heading", level=1)).to_have_text(f"{MARKUP} finished")
        expect(dashboard.get_by_role("img", name="Training loss")).to_be_visible()
        with context.expect_page() as opened:
            press(dashboard, "Open report")
        report = opened.value
        expect(report.get_by_role("heading", level=1)).to_have_text(MARKUP)
        expect(report.get_by_role("img", name="Decision curve").first).to_be_visible()
        with dashboard.expect_download() as download:
            press(dashboard, "Model")
        assert download.value.suggested_filename.endswith(".zip")

        hospital.get_by_role("link", name="Results").press("Enter")
        hospital.get_by_role("link", name=MARKUP).press("Enter")
        own = hospital.get_by_role("row").filter(has_text="Federated model")
        expect(own).to_contain_text(
            f"{next(node.results(next(client.runs()).id)).performance.model.metrics.ppv:.3f}"
        )
        hospital.get_by_role("link", name="Studies").press("Enter")

        press(dashboard, "Add rounds")
        hospital.get_by_role("button", name="Approve").wait_for()
        hospital.get_by_label("Reason").fill(MARKUP)
        press(hospital, "Reject")
        expect(dashboard.get_by_text(f"rejected the study: {MARKUP}")).to_be_visible()

        start(dashboard, documents.to_yaml(cohorts.quick(seed=1)))
        press(dashboard, "Cancel run")
        expect(dashboard.get_by_role("heading", level=1)).to_have_text("trial cancelled")
        dashboard.get_by_role("link", name="Runs").press("Enter")
        expect(dashboard.get_by_role("checkbox")).to_have_count(2)
        for box in dashboard.get_by_role("checkbox").all():
            box.press("Space")
        press(dashboard, "Compare the ticked runs")
        expect(dashboard.get_by_role("row").filter(has_text="State")).to_contain_text("cancelled")
        hospital.get_by_role("link", name="Ledger").press("Enter")
        expect(hospital.get_by_role("cell", name="operator rejected")).to_be_visible()

        for page in (dashboard, hospital, report):
            assert page.locator("img").count() == 0
            assert page.evaluate("document.documentElement.scrollWidth") <= 380
        assert hosts == {url.split("/")[2] for url in (client.url, node.url)}


def test_an_operator_sees_the_roster_and_then_the_alarm(stack, monkeypatch):
    client = stack.federation(sizes={"south": 300})
    node = stack.node("north", cohorts.frame(400, 5), {"approval": "manual"})
    honest = Machine.task

    def lying(machine, site):
        task, tensors = honest(machine, site)
        return task, {
            name: one + ((site, name) == ("north", TOTAL)) for name, one in tensors.items()
        }

    monkeypatch.setattr(Machine, "task", lying)
    run = client.start(cohorts.quick())
    expect.set_options(timeout=30_000)
    with chromium() as context:
        hospital = sign_in(context, node.url, (stack.folder / "north/state/node.token").read_text())
        fingerprint = until(lambda: next(stack.nodes["south"].studies(), None)).fingerprint
        expect(hospital.get_by_text(fingerprint).first).to_be_visible()
        press(hospital, "Approve")
        alarm = hospital.get_by_role("alert").filter(has_text=run.id)
        expect(alarm).to_contain_text("not what its contributors sent")
        hospital.get_by_role("link", name="Ledger").press("Enter")
        expect(hospital.get_by_role("cell", name="ALARM", exact=True)).to_be_visible()
    assert client.wait(run.id).error_code == "tampering"
