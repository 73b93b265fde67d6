"""From an invitation to a patient's risk, by keyboard, at a phone's width, in two browsers."""

import math
import re
import zipfile

import pytest
from playwright.sync_api import expect

from rarefed_shared.model.file import Model
from rarefed_shared.service.serving import HttpOptions
from tests.support import browser, cohorts
from tests.support.browser import MARKUP, PHONE, audit, follow, heading, press, shows, sign_in
from tests.support.figures import DEFAULT_POLICY
from tests.support.reverse_proxy import nginx
from tests.support.waiting import free_port, until

OWN_TERMS = {
    "chol": {"from": "Cholesterol", "scale": 38.67},
    "sex": {"values": {"1": "male", "2": "female"}},
}


def in_own_terms(rows):
    own = rows.assign(Cholesterol=rows.chol / 38.67, sex=rows.sex.map({"male": 1, "female": 2}))
    return own.drop(columns="chol")


def fill_in_study(page):
    page.get_by_label("Name", exact=True).fill(MARKUP)
    page.get_by_label("The outcome's column").fill("outcome")
    page.get_by_role("combobox", name="Recipe").select_option("regression")
    for place, (name, feature) in enumerate(cohorts.FEATURES.items(), 1):
        if place > 1:
            press(page, "Add a column")
        column = page.get_by_role("group", name=f"column {place}")
        column.get_by_label("Column", exact=True).fill(name)
        column.get_by_label("Type").select_option(feature["type"])
        for label, bound in zip(("Lowest", "Highest"), feature.get("range", ()), strict=False):
            column.get_by_label(label).fill(str(bound))
    shows(page, "features.sex: a category, and only a category, lists its `values`")
    column.get_by_label("Values").fill("female\nmale")
    shows(page, "The study is valid. It goes to 3 sites (north, south, west), masked.")


@pytest.mark.parametrize("program", ["chromium", "firefox-esr"])
def test_through_https_behind_a_reverse_proxy(stack, program):
    ports = {"coordinator": free_port(), "hospital": free_port()}
    http = HttpOptions(port=ports["coordinator"])
    client = stack.federation(DEFAULT_POLICY, {"south": 300, "west": 300}, http=http)
    rows, policy = in_own_terms(cohorts.frame(400, 5)), DEFAULT_POLICY | {"approval": "manual"}
    node = stack.node("north", rows, policy, port=ports["hospital"], columns=OWN_TERMS)
    token = (stack.folder / "north/state/node.token").read_text()
    downloads = stack.folder / "downloads"
    look = audit if program == "chromium" else lambda page: None
    with (
        nginx(stack.folder, ports) as url,
        browser.opened(program, downloads, viewport=PHONE, ignore_https_errors=True) as context,
    ):
        dashboard = sign_in(context, f"{url}/coordinator/", stack.token)
        follow(dashboard, "Start the first.")
        fill_in_study(dashboard)
        look(dashboard)
        press(dashboard, "Start run")
        shows(dashboard, "awaiting its operator's approval")
        look(dashboard)

        hospital = sign_in(context, f"{url}/hospital/", token)
        shows(hospital, "needs your decision")
        look(hospital)
        follow(hospital, MARKUP)
        shows(hospital, "Reads these columns: age, chol, smoker, sex.")
        press(hospital, "Check our data")
        shows(hospital, "We are ready for this study.")
        look(hospital)
        press(hospital, "Approve")
        expect(heading(hospital)).to_have_text(f"{MARKUP} finished")

        follow(hospital, "Model")
        run = client.run(next(client.runs()).id)
        own = next(node.results(run.id)).performance
        shows(hospital, f"our patients alone has {own.local.metrics.auroc:.3f}")
        hospital.get_by_label("age").fill("71")
        hospital.get_by_label("Cholesterol").fill("6.5")
        hospital.get_by_label("smoker").select_option(label="yes")
        hospital.get_by_label("sex").select_option(label="female")
        press(hospital, "Work out the risk")
        patient = {"age": 71, "Cholesterol": 6.5, "smoker": 1, "sex": 2}
        (expected,) = node.predict([patient], explain=True)
        expect(hospital.get_by_role("definition")).to_have_text(
            [f"{expected.risk:.1%}", f"{expected.threshold:.1%}"]
        )
        why = hospital.get_by_role("row").filter(has_text="smoker")
        expect(why).to_contain_text(f"raises× {math.exp(expected.explanation.parts['smoker']):.2f}")
        look(hospital)
        hospital.get_by_label("age").fill("30")
        expect(hospital.get_by_role("definition")).to_have_count(0)
        assert "6.5" not in hospital.evaluate("JSON.stringify([localStorage, sessionStorage])")
        follow(hospital, "Ledger")
        shows(hospital, "A step in fitting the regression (sums masked)")
        look(hospital)

        dashboard.bring_to_front()
        expect(heading(dashboard)).to_have_text(f"{MARKUP} finished")
        shows(dashboard, f"within-site AUROC {run.within_site_auroc:.3f}")
        dashboard.locator("summary", has_text="The regression").press("Enter")
        odds = dashboard.get_by_role("row").filter(has_text=re.compile("^smoker"))
        expect(odds.first).to_contain_text(f"{run.coefficients[3].ratio:.4g}")
        look(dashboard)
        dashboard.evaluate("() => { const real = open; open = () => (window.tab = real()) }")
        press(dashboard, "Open report of version 1")  # Playwright hears of no new tab in Firefox
        title = "window.tab?.document.querySelector('h1')?.textContent"
        assert until(lambda: dashboard.evaluate(title), 20) == MARKUP
        if program == "chromium":
            audit(until(lambda: dashboard.evaluate("true") and context.pages[2:])[0])
        dashboard.evaluate("tab.close()")
        press(dashboard, "Model of version 1")
        (saved,) = until(lambda: list(filter(zipfile.is_zipfile, downloads.iterdir())))
        assert Model.load(saved).card.sha256 == run.model_sha256

        stack.stop("aggregator")
        shows(dashboard, "A proxy answered 502")
        stack.aggregator(http=http)
        expect(dashboard.get_by_role("alert")).to_have_count(0)

        dashboard.goto(f"{url}/coordinator/docs")
        dashboard.get_by_text("/healthz", exact=True).click()
        dashboard.get_by_role("button", name="Try it out").click()
        dashboard.get_by_role("button", name="Execute").click()
        shows(dashboard, '"status": "ok"')
