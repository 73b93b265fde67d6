import csv
import json
import signal

from playwright.sync_api import expect

from rarefed_aggregator.run.machine import Machine
from rarefed_shared.plan.proof import TOTAL
from tests.support import browser, cohorts, private
from tests.support.browser import at_node, audit, button, click_twice, follow, heading, press, shows
from tests.support.waiting import free_port, until

MANUAL = {"approval": "manual"}


def hospital_with(stack, rows=None, policy=MANUAL):
    client = stack.federation(sizes={"south": 300})
    return client, stack.node("north", cohorts.frame(400, 5) if rows is None else rows, policy)


def line(page, name):
    return page.get_by_role("row").filter(has_text=name)


def test_a_double_click_acts_once_and_a_new_study_wipes_nothing(stack):
    client, node = hospital_with(stack)
    first = client.start(cohorts.quick(name="first"))
    with browser.opened() as context:
        page = at_node(context, stack.folder / "north")
        expect(line(page, "first")).to_contain_text("Two sites")
        follow(page, "first")
        shows(page, "Unusual. Two sites: in a sum over two, the other site can work out")
        press(page, "Check our data")
        page.get_by_label("Reason").fill("half a thought")
        client.start(cohorts.quick(name="second", federation={"masking": False}))
        until(lambda: len(list(node.studies())) == 2)
        page.wait_for_event("response", lambda one: "/studies/" in one.url)
        expect(page.get_by_label("Reason")).to_be_focused()
        follow(page, "Studies")
        expect(line(page, "second")).to_contain_text("Not masked")
        audit(page)
        follow(page, "first")
        expect(page.get_by_label("Reason")).to_have_value("half a thought")
        shows(page, "We are ready for this study.")

        page.get_by_label("For up to this many rounds").fill("5")
        click_twice(page, "Approve")
        shows(page, "Approved for up to 5 rounds")
        assert client.wait(first.id).state == "finished"
        assert [one.state for one in node.studies()] == ["pending", "approved"]

        click_twice(page, "Pause all work")
        expect(button(page, "Resume")).to_be_enabled()
        decisions = [one.kind for one in node.ledger() if one.kind.startswith("operator")]
        assert decisions == ["operator paused", "operator approved"]
        press(page, "Resume")
        client.extend(first.id, 4)
        shows(page, "Approved for up to 5 rounds. It now asks for 7.")
        press(page, "Approve")
        expect(button(page, "Approve")).to_have_count(0)
        assert page.evaluate("document.activeElement.closest('section') !== null")


def test_each_run_says_where_it_stands_and_the_check_agrees(stack):
    rows = cohorts.frame(400, 5).rename(columns={"chol": "Cholesterol"}).assign(thal=3)
    rows["sex"] = rows.sex.replace("male", "Herr")
    client, node = hospital_with(stack, rows, MANUAL | {"require_masking": True, "max_rounds": 9})
    unmasked = stack.finish(cohorts.quick(name="unmasked", federation={"masking": False}))
    assert unmasked.error_code == "policy"
    cancelled, faulty = (client.start(cohorts.quick(name=n)) for n in ("dropped", "faulty"))
    until(lambda: len(node.status().waiting) == 2)
    client.cancel(cancelled.id)
    with browser.opened() as context:
        page = at_node(context, stack.folder / "north")
        expect(line(page, "dropped")).to_contain_text("no longer asked")
        expect(line(page, "unmasked")).to_contain_text("refused by our policy")
        follow(page, "dropped")
        shows(page, "The coordinator cancelled it.")
        assert not button(page, "Approve").count()

        page.go_back()
        follow(page, "faulty")
        press(page, "Check our data")
        shows(page, "(the nearest: Cholesterol).")
        shows(page, "such as 'Herr'")
        press(page, "Approve")
        expect(heading(page)).to_have_text("faulty failed on our data")
        shows(page, "ask the coordinator to resume the run")
        assert "Herr" not in client.wait(faulty.id).error
        audit(page)

        site = stack.folder / "north/site.yaml"
        columns = {"chol": {"from": "Cholesterol"}, "sex": {"values": {"Herr": "male"}}}
        site.write_text(json.dumps(json.loads(site.read_text()) | {"columns": columns}))
        press(page, "Check our data")
        shows(page, "We are ready for this study.")
        client.resume(faulty.id)
        expect(heading(page)).to_have_text("faulty finished")

        follow(page, "Studies")
        follow(page, "unmasked")
        press(page, "Check our data")
        expect(page.get_by_role("status").filter(has_text="not ready")).to_contain_text(
            "policy.require_masking"
        )
        follow(page, "Data check")
        page.get_by_label("Study, as YAML").fill(cohorts.quick({"rounds": 10}).model_dump_json())
        press(page, "Check our data")
        shows(page, "at most 9 rounds (policy.max_rounds)")
        audit(page)


def test_the_ledger_reads_by_study_and_run_and_the_budget_is_shown(stack):
    _, node = hospital_with(stack, policy={"max_epsilon": 10})
    runs = [stack.finish(cohorts.quick(name="=cmd|x")) for _ in range(2)]
    assert stack.finish(private.study(4, name="noisy")).state == "finished"
    with browser.opened() as context:
        page = at_node(context, stack.folder / "north")
        shows(page, "spent ε = 4, and have reserved 0 more. 6 of 10 is left.")
        follow(page, "Models")
        follow(page, "noisy")
        shows(page, "Of two of our patients with different outcomes")
        follow(page, "Ledger")
        shows(page, "A noisy step of training (sums masked)")
        page.get_by_label("Study").select_option(list(node.studies())[1].id)
        page.get_by_label("Run").select_option(runs[0].id)
        sent = [one for one in node.ledger(runs[0].id) if one.bytes]
        shows(page, f"{len(sent)} messages left this site")
        shows(page, "model weights after each round")
        expect(page.get_by_role("main")).not_to_contain_text("noisy step")
        page.locator("summary", has_text="Test figures").first.press("Enter")
        audit(page)
        with page.expect_download() as download:
            press(page, "Download for an auditor")
        with download.value.path().open(encoding="utf-8-sig", newline="") as file:
            saved = list(csv.DictReader(file))
    assert [one["sha256"] for one in saved] == [one.sha256 for one in node.ledger(runs[0].id)]
    assert {one["study"] for one in saved} == {"'=cmd|x"}


def test_a_typo_in_the_site_file_and_a_frozen_or_dead_node_are_told(fleet):
    client = fleet.aggregator()
    (node,) = fleet.nodes(
        client, cohorts.frames({"north": 99}), "--http-port", free_port()
    ).values()
    site = fleet.folder / "north/site.yaml"
    site.write_text(site.read_text().replace("policy", "polcy"))
    with browser.opened() as context:
        page = at_node(context, fleet.folder / "north")
        expect(page.get_by_role("alert")).to_contain_text('did you mean "policy"')
        press(page, "Pause all work")
        expect(button(page, "Resume")).to_be_enabled()
        assert node.status().paused and page.get_by_role("alert").count() == 1
        site.write_text(site.read_text().replace("polcy", "policy"))
        press(page, "Resume")
        state = page.locator(".bar").get_by_role("status")
        expect(state).to_have_text("online")

        fleet.processes["north"].send_signal(signal.SIGSTOP)
        expect(state).to_have_text("not answering")
        expect(button(page, "Pause all work")).to_be_disabled()
        audit(page)
        fleet.processes["north"].send_signal(signal.SIGCONT)
        expect(state).to_have_text("online")
        fleet.kill("north")
        expect(state).to_have_text("not answering")
        expect(page.get_by_role("alert")).to_have_count(1)


def test_an_operator_sees_the_roster_and_then_the_alarm(stack, monkeypatch):
    client, _ = hospital_with(stack)
    honest = Machine.task

    def lying(machine, site):
        task, tensors = honest(machine, site)
        return task, {n: one + ((site, n) == ("north", TOTAL)) for n, one in tensors.items()}

    monkeypatch.setattr(Machine, "task", lying)
    run = client.start(cohorts.quick())
    with browser.opened() as context:
        page = at_node(context, stack.folder / "north")
        follow(page, "trial")
        shows(page, until(lambda: next(stack.nodes["south"].studies(), None)).fingerprint)
        press(page, "Approve")
        alarm = page.get_by_role("alert").filter(has_text=run.id)
        expect(alarm).to_contain_text("not what its contributors sent")
        shows(page, "This node caught a false task")
        follow(page, "Ledger")
        shows(page, "ALARM: the aggregator sent a false task")
    assert client.wait(run.id).error_code == "tampering"
