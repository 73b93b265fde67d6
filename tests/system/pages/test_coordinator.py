import re

from playwright.sync_api import expect

from rarefed_shared import documents
from rarefed_shared.service.serving import HttpOptions
from rarefed_shared.study import Study
from tests.support import browser, cohorts, private
from tests.support.browser import (
    PHONE,
    audit,
    button,
    click_twice,
    follow,
    heading,
    press,
    shows,
    sign_in,
    start,
)
from tests.support.figures import DEFAULT_POLICY
from tests.support.waiting import free_port, until

TEXT = "Study, as YAML or JSON"


def test_a_misspelt_study_is_kept_and_a_double_click_acts_once(stack):
    client = stack.federation()
    wrong = "# a comment\n" + documents.to_yaml(cohorts.quick()).replace("chol", "chl")
    with browser.opened() as context:
        page = sign_in(context, client.url, stack.token)
        for _ in range(2):
            start(page, wrong.replace("recipe:", "recipie:"))
            expect(page.get_by_role("alert")).to_contain_text('did you mean "recipe"')
        expect(button(page, "Start run")).to_be_focused()
        start(page, wrong)
        expect(page.get_by_role("alert")).to_contain_text(
            'north, south, west: its data, column "chl": there is no such column.'
        )
        shows(page, "Every site has this fault")
        assert not page.get_by_role("button", name="Go on without").count()
        audit(page)
        page.go_back()
        page.reload()
        expect(page.get_by_label(TEXT)).to_have_value(wrong)

        page.go_forward()
        follow(page, "Copy and change the study")
        page.get_by_label(TEXT).fill(page.get_by_label(TEXT).input_value().replace("chl", "chol"))
        shows(page, "The study is valid.")
        click_twice(page, "Start run")
        expect(heading(page)).to_have_text("trial finished")
        click_twice(page, "Add rounds")
        expect(button(page, "Model of version 2")).to_be_visible()
        expect(button(page, "ONNX of version 1")).to_be_visible()
        assert [(one.state, one.rounds) for one in client.runs()] == [
            ("finished", 6),
            ("failed", 3),
        ]
        assert page.evaluate("document.activeElement !== document.body")


def test_a_lost_answer_starts_no_second_run_and_the_form_loses_no_key(stack):
    client = stack.federation()
    target = {"column": "outcome", "classes": {"2": ["0", "a, b"], "1": ["1"]}}
    compare = {"pairs": {"formula": "logistic(age / 50)"}}
    study = cohorts.quick(
        target=target,
        include=["age >= 18"],
        columns={"old": {"type": "boolean", "formula": "age > 70"}},
        evaluation={"subgroups": ["sex", "old"], "compare": compare},
        federation={"sites": ["north", "west"], "deadline_seconds": 50},
    )
    with browser.opened() as context:
        page = sign_in(context, client.url, stack.token, "new")
        press(page, "Write it as text")
        page.get_by_label(TEXT).fill(documents.to_yaml(study))
        press(page, "Fill in a form")
        page.get_by_label("Name", exact=True).fill("no")
        press(page, "Write it as text")
        rewritten = documents.parse(Study, page.get_by_label(TEXT).input_value().encode(), "")
        assert rewritten.digest() == study.model_copy(update={"name": "no"}).digest()
        assert rewritten.classes == ("2", "1")

        page.route("**/v1/runs", lambda route: (route.fetch(), route.abort()), times=1)
        press(page, "Start run")
        expect(page.get_by_role("alert")).to_contain_text("It may have been done all the same.")
        press(page, "Start run")
        expect(heading(page)).to_have_text("no finished")
    assert len(list(client.runs())) == 1


def test_every_wait_and_rejection_has_a_way_forward_that_works(stack):
    client = stack.federation(DEFAULT_POLICY, {"south": 300, "west": 200})
    node = stack.node("north", cohorts.frame(300, 5), DEFAULT_POLICY | {"approval": "manual"})
    two = client.start(cohorts.quick(name="two", federation={"sites": ["north", "south"]}))
    three = client.start(cohorts.study(name="three", recipe="paper-mixup", training={"rounds": 1}))
    with browser.opened(viewport=PHONE) as context:
        page = sign_in(context, client.url, stack.token, f"run/{two.id}")
        shows(page, "Ask the site's operator to open the study")
        shows(page, "It cannot go on without north: one site would be left, unmasked")
        assert not button(page, "Go on without north").count()
        press(page, "Cancel run")
        expect(heading(page)).to_have_text("two cancelled")

        follow(page, "Runs")
        follow(page, "three")
        expect(button(page, "Go on without north")).to_be_visible()
        asked = until(lambda: [one for one in node.studies() if one.study.name == "three"])
        node.reject(asked[0].id, browser.MARKUP)
        shows(page, f"rejected the study: {browser.MARKUP}")
        audit(page)
        press(page, "Go on without north")
        expect(heading(page)).to_have_text("three finished")
        assert (
            "went on without"
            in next(one for one in node.studies() if one.id == asked[0].id).runs[0].words
        )
        shows(page, "No ONNX. This model scales by each site's minimum and maximum")
        assert not page.get_by_role("button", name="ONNX").count()

        other = stack.finish(cohorts.quick(federation={"sites": ["south", "west"]}))
        stack.node("east", cohorts.frame(300, 9))
        described = cohorts.study(goal="describe", federation={"sites": ["east", "south", "west"]})
        described = stack.finish(described)
        follow(page, "Runs")
        for run in (three, described):
            page.get_by_label(f"Compare {run.name} {run.id}").press("Space")
        audit(page)
        press(page, "Compare the ticked runs")
        shows(page, f"These runs cover different hospitals. Run {three.id} lacks east.")
        audit(page)

        page.goto(f"{client.url}#run/{other.id}")
        page.get_by_label("A new site").select_option("east")
        press(page, "Score the model there")
        shows(page, "At east, which did not train it")
        press(page, "Delete")
        expect(heading(page)).to_have_text("Runs")
    assert other.id not in [one.id for one in client.runs()]


def test_every_kind_of_run_is_shown_and_progress_moves(stack):
    client = stack.federation(DEFAULT_POLICY, private.SIZES)
    stack.stop("north")
    run = client.start(cohorts.study(evaluation={"local_baseline": False}))
    with browser.opened() as context:
        page = sign_in(context, client.url, stack.token, f"run/{run.id}")
        expect(page.get_by_role("progressbar")).to_have_attribute("value", "0")
        stack.node("north")
        page.wait_for_function(
            "() => document.querySelector('progress').value > 0.1"
            " && /additive|searching/.test(document.body.innerText)"
        )
        expect(heading(page)).to_have_text("trial finished")
        kinds = {
            "Each feature's effect": client.run(run.id),
            "Baseline characteristics": stack.finish(cohorts.study(goal="describe")),
            "As it stands": stack.finish(cohorts.study(goal="validate", model={"run": run.id})),
            "differentially private for each patient": stack.finish(private.study(8)),
        }
        for words, finished in kinds.items():
            page.goto(f"{client.url}#run/{finished.id}")
            shows(page, f"Run {finished.id}")
            expect(page.locator("summary", has_text="Participants")).to_be_visible()
            page.locator("details").evaluate_all("all => all.forEach((one) => (one.open = true))")
            shows(page, words)
            assert bool(button(page, "Add rounds").count()) == (finished.id == run.id)
            assert bool(button(page, "Model of version 1").count()) != ("Baseline" in words)
            audit(page)


def test_invitations_tokens_the_audit_log_and_a_viewer(stack):
    client = stack.federation()
    run = stack.finish(cohorts.quick())
    with browser.opened(
        viewport=PHONE, permissions=["clipboard-read", "clipboard-write"]
    ) as context:
        page = sign_in(context, client.url, stack.token, "sites")
        press(page, "Revoke west")
        page.get_by_label("New site's name").fill("St. Mary's")
        click_twice(page, "Invite")
        shows(page, "2 of 2 online. Also: 1 invited, 1 revoked.")
        page.get_by_label("New site's name").fill("St. Mary's")
        press(page, "Replace its invitation")
        shows(page, "The earlier invitation no longer works.")
        assert "already has an invitation" in context.questions[-1]
        press(page, "Copy with the instructions")
        shows(page, "Copied.")
        audit(page)
        copied = page.evaluate("navigator.clipboard.readText()")
        stack.node("mary", cohorts.frame(50), join=re.search(r"--join (\S+)", copied)[1])
        shows(page, "3 of 3 online.")

        follow(page, "Tokens")
        assert not button(page, "Revoke admin").count()
        page.get_by_label("New token's name").fill("reader")
        press(page, "Make token")
        token = page.locator("pre").inner_text()
        audit(page)
        follow(page, "Audit log")
        expect(page.get_by_role("row").first).to_contain_text("create viewer token")
        expect(page.get_by_role("row").filter(has_text="invite siteSt. Mary's")).to_have_count(2)
        audit(page)

        viewer = sign_in(context, client.url, token, f"run/{run.id}")
        expect(button(viewer, "Model of version 1")).to_be_visible()
        expect(viewer.get_by_role("link")).to_have_text(["Runs", "Sites"])
        assert viewer.get_by_role("button").count() == 6  # signing out, and five downloads
        viewer.goto(f"{client.url}#new")
        shows(viewer, "This page needs the role operator.")
        page.bring_to_front()
        follow(page, "Tokens")
        press(page, "Revoke reader")
        expect(heading(viewer)).to_have_text("Sign in")
        audit(viewer)


def test_a_page_opened_during_a_restart_recovers(stack):
    http = HttpOptions(port=free_port())
    client = stack.federation(http=http)
    run = stack.finish(cohorts.quick())
    with browser.opened() as context:
        page = sign_in(context, client.url, stack.token)
        stack.stop("aggregator")
        page.evaluate(f"location.hash = 'run/{run.id}'")
        expect(page.get_by_role("alert")).to_contain_text("The service did not answer.")
        stack.aggregator(http=http)
        expect(button(page, "Model of version 1")).to_be_visible()
        expect(page.get_by_role("alert")).to_have_count(0)

        for file in ("run.js", "controls.css"):  # the service went while the page was loading
            page.route(f"**/{file}", lambda route: route.abort(), times=1)
            page.reload()
            page.wait_for_event("load")
            expect(heading(page)).to_have_text("trial finished")
