import os
import subprocess
import sys

WARM_UP = "from rarefed_node.training.trainer import Trainer; Trainer().warm_up()"


def warm_up(folder, **more):
    environment = os.environ | {"NUMBA_CACHE_DIR": str(folder)} | more
    subprocess.run([sys.executable, "-c", WARM_UP], env=environment, check=True)
    return list(folder.rglob("*.nb?")) if folder.is_dir() else []


def test_empty_files_are_made_again(tmp_path):
    files = warm_up(tmp_path)
    for file in files:
        file.write_bytes(b"")
    assert len(warm_up(tmp_path)) == len(files) > 0
    assert all(file.stat().st_size for file in files)


def test_the_engine_starts_with_no_folder_to_write_to(tmp_path):
    (tmp_path / "file").touch()
    only = {"NUMBA_CACHE_LOCATOR_CLASSES": "UserProvidedCacheLocator"}
    assert not warm_up(tmp_path / "file/cache", **only)
