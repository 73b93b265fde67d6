"""Gives each demo site made-up rows, a site file and an invitation. Safe to run on every `up`."""

import shutil
import tempfile
import time
from pathlib import Path

from rarefed import Client, RarefedError
from rarefed.simulation.synthetic import generate

SITES = sorted(Path("/sites").iterdir())


def aggregator() -> Client:
    for _ in range(240):
        try:
            client = Client("http://aggregator:8000", Path("/state/admin.token").read_text())
            next(client.sites(), None)
        except OSError, RarefedError:
            time.sleep(0.5)
        else:
            return client
    raise SystemExit("The aggregator is not ready. See `docker compose logs aggregator`.")


with tempfile.TemporaryDirectory() as scratch:
    generate(Path(scratch), len(SITES), rows=1500, features=10, prevalence=0.12, seed=0)
    for site in SITES:
        if not (site / "site.yaml").exists():
            shutil.copy(Path(scratch) / f"{site.name}.csv", site / "rows.csv")
            (site / "site.yaml").write_text("source: rows.csv\npolicy: {approval: auto}\n")

client = aggregator()
states = {site.name: site.state for site in client.sites()}
for site in SITES:
    if states.get(site.name, "expired") == "expired" or not (site / "invitation").exists():
        (site / "invitation").write_text(client.invite(site.name).invitation)
        print(f"Invited {site.name}")
