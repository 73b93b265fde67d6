"""Runs one job on NVIDIA FLARE's POC deployment: `flare_job.py FOLDER WIDTH EPOCHS ROUNDS`."""

import os
import sys
import time
from pathlib import Path

from nvflare.app_opt.pt.recipes.fedavg import FedAvgRecipe
from nvflare.recipe import PocEnv
from nvflare.recipe.session_mgr import SessionManager

folder, width, epochs, rounds = sys.argv[1:]
recipe = FedAvgRecipe(
    model={"class_path": "plain.Net", "args": {"width": int(width)}},
    min_clients=4,
    num_rounds=int(rounds),
    train_script=str(Path(__file__).with_name("flare_site.py")),
    train_args=f"{folder} {width} {epochs}",
)
recipe.add_server_config({"server": {"task_request_interval": 0.05}})
submit = SessionManager.submit_job


def timed_submit(self, job):
    """The clock starts at submission, once the services are up and the sites have registered."""
    session = self._get_session()
    while len(session.get_system_info().client_info) < 4:
        time.sleep(0.5)
    start, job_id = time.time(), submit(self, job)
    while not (status := session.get_job_meta(job_id)["status"]).startswith("FINISHED"):
        time.sleep(0.25)
    assert status == "FINISHED:COMPLETED", status
    (Path(folder) / "seconds").write_text(str(time.time() - start))
    os._exit(0)  # its services end with this process's namespace


SessionManager.submit_job = timed_submit
recipe.execute(PocEnv(num_clients=4))
