"""`rarefed paper`: from the raw files to the table and the figures."""

from pathlib import Path

from rarefed.paper import cohorts, experiments, table


def reproduce(raw: Path, out: Path, seeds: int, only: str | None) -> str:
    """Returns what to print."""
    cohorts.fetch(raw)
    folder = out / "cohorts"
    cohorts.write(raw, folder, cleaned=False)
    cohorts.write(raw, folder / "cleaned", cleaned=True)
    wanted = [
        *(experiments.for_table(seeds) if only != "figures" else ()),
        *(experiments.for_figures(seeds) if only != "table" else ()),
    ]
    results = experiments.run_all(folder, list(dict.fromkeys(wanted)))
    text = ""
    if only != "figures":
        table.write_csv(results, seeds, out / "results.csv")
        text = table.markdown(results, seeds)
        (out / "table2.md").write_text(text + "\n", encoding="utf-8")
    if only != "table":
        from rarefed.paper import figures

        figures.tsne(experiments.load(folder)["framingham"], out / "figure2.png")
        figures.by_alpha(results, seeds, out / "figure3.png")
        figures.by_rounds(results, seeds, out / "figure4.png")
    return text
