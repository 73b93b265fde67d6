import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[2]


def test_the_generated_code_is_what_the_protos_give(tmp_path):
    command = ["make", "-s", "-o", ".venv/.installed", "proto", f"PROTO_OUT={tmp_path}"]
    subprocess.run([*command, f"BIN={Path(sys.executable).parent}"], cwd=ROOT, check=True)

    def generated(folder):
        return {path.name: path.read_text() for path in folder.glob("rarefed_proto/v1/*_pb2*")}

    assert generated(tmp_path) == generated(ROOT / "proto"), "run `make proto`"
    assert "federation_pb2_grpc.py" in generated(tmp_path)
