"""Runs one job on a Flower deployment: `flower_job.py FOLDER WIDTH EPOCHS ROUNDS`."""

import os
import shutil
import subprocess
import sys
import time
from pathlib import Path

folder, (width, epochs, rounds) = Path(sys.argv[1]), sys.argv[2:]
os.environ |= {
    "FLWR_TELEMETRY_ENABLED": "0",
    "FLWR_DISABLE_UPDATE_CHECK": "1",
    "FLWR_SUPEREXEC_TASK_POLL_INTERVAL": "0.2",
    "FLWR_HOME": str(Path.cwd()),
}
Path("config.toml").write_text('[superlink.bench]\naddress = "127.0.0.1:8000"\ninsecure = true\n')
Path("app").mkdir()
shutil.copy(Path(__file__).with_name("flower_app.py"), "app")
Path("app/pyproject.toml").write_text(f"""
[project]
name = "bench"
version = "1.0.0"
[tool.flwr.app]
publisher = "bench"
components = {{serverapp = "flower_app:server", clientapp = "flower_app:client"}}
config = {{folder = "{folder}", width = {width}, epochs = {epochs}, rounds = {rounds}}}
""")
subprocess.Popen(["flower-superlink", "--insecure", "--disable-runtime-dependency-installation"])
time.sleep(8)
for n in range(1, 5):
    own = ["--port", str(9100 + n), "--node-config", f'site="site-{n}"']
    subprocess.Popen(["flower-supernode", "--insecure", "--superlink", "127.0.0.1:8000", *own])
time.sleep(15)
start = time.time()
subprocess.run(["flwr", "run", "app", "bench"], check=True)
while not (folder / "finished").exists():
    time.sleep(0.2)
(folder / "seconds").write_text(str(time.time() - start))
(folder / "finished").unlink()
