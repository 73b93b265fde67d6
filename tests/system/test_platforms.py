import subprocess
import sys

import pytest

from tests.support.real_data import ROOT


@pytest.mark.parametrize("python", ["3.14", "3.15"])
@pytest.mark.parametrize("platform", ["windows", "aarch64-apple-darwin", "x86_64-manylinux_2_34"])
def test_a_plain_install_resolves_to_wheels_without_cuda(platform, python, monkeypatch):
    monkeypatch.setenv("MACOSX_DEPLOYMENT_TARGET", "15.0")
    resolve = (sys.executable, "-m", "uv", "pip", "compile", "pyproject.toml", "--system-certs")
    where = (f"--python-platform={platform}", f"--python-version={python}")
    command = (*resolve, *where, "--only-binary=:all:", "--constraint=constraints.txt")
    resolved = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert "numba==" in resolved.stdout, resolved.stderr
    assert not any(name in resolved.stdout for name in ("torch", "nvidia", "scikit", "matplotlib"))
