import io
import re

import pypdf

from rarefed_aggregator.pages import report
from tests.support import browser, cohorts, studies

# Marks that take no room, at both ends of all that should stay on one page.
MARK = """() => {
  const mark = (parent, text) => parent.insertAdjacentHTML("afterbegin",
    `<span style="position: absolute; font-size: 2px; white-space: nowrap">${text}</span>`);
  const pairs = [];
  for (const table of document.querySelectorAll("table")) {
    if (table.rows.length < 20) pairs.push([table.rows[1], [...table.rows].at(-1)]);
  }
  for (const title of document.querySelectorAll("h2, h3")) {
    const [first, second] = [title.nextElementSibling, title.nextElementSibling.nextElementSibling];
    const near = [first, first.matches("p") && second];
    const block = near.find((one) => one?.matches?.(".plots, figure, .scroll"));
    if (block?.firstElementChild) pairs.push([title, block.querySelector("figcaption, tbody tr")]);
  }
  pairs.forEach((pair, n) => pair.forEach((one) => mark(one.cells?.[0] ?? one, `@${n}@`)));
  return pairs.length;
}"""


def test_small_tables_stay_whole_and_headings_stay_with_their_plots(tmp_path):
    evaluation = {"subgroups": ["sex", "smoker"], "leave_one_site_out": True}
    run = studies.finish(
        studies.world(tmp_path, studies.frames()), cohorts.quick(evaluation=evaluation)
    )
    with browser.opened() as context:
        page = context.new_page()
        page.set_content(report.render(run, []))
        browser.audit(page)
        assert page.locator("h2").all_inner_texts()[:2] == ["Summary", "Caveats"]
        assert f"{run.within_site_auroc:.3f}" in page.get_by_role("definition").first.inner_text()
        pairs = page.evaluate(MARK)
        for paper in ("A4", "Letter"):
            printed = page.pdf(format=paper, margin=dict.fromkeys(("top", "bottom"), "15mm"))
            sheets = [one.extract_text() for one in pypdf.PdfReader(io.BytesIO(printed)).pages]
            marks = [re.findall(r"@(\d+)@", one) for one in sheets]
            assert len(sheets) > 5 and sum(map(len, marks)) == 2 * pairs
            assert not [n for own in marks for n in own if own.count(n) != 2]
