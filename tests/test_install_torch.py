"""scripts/install_torch.sh, with pip and a package index in a temporary directory."""

import os
import subprocess
import sys
import zipfile
from importlib.metadata import version

import pytest

from monitor.core.paths import PROJECT_ROOT

pytestmark = [pytest.mark.slow, pytest.mark.skipif(sys.platform != "linux", reason="only Linux has two builds")]

CPU_BUILD = f"torch-{version('torch').split('+')[0]}+cpu"


def write_index(directory):
    (directory / "torch").mkdir(parents=True)
    wheel_name = f"{CPU_BUILD}-py3-none-any.whl"
    (directory / "torch" / "index.html").write_text(f'<a href="{wheel_name}">{wheel_name}</a>')
    metadata = f"Metadata-Version: 2.1\nName: torch\nVersion: {CPU_BUILD.removeprefix('torch-')}\n"
    with zipfile.ZipFile(directory / "torch" / wheel_name, "w") as wheel:
        wheel.writestr(f"{CPU_BUILD}.dist-info/METADATA", metadata)
        wheel.writestr(f"{CPU_BUILD}.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n")
        wheel.writestr(f"{CPU_BUILD}.dist-info/RECORD", "")


@pytest.mark.parametrize(
    ("has_gpu", "has_index", "expected_installs", "expected_output"),
    [
        (False, True, [f"{CPU_BUILD}.dist-info"], "Installing the CPU build"),
        (False, False, [], "Continuing with the default build"),
        (True, True, [], ""),
    ],
)
def test_cpu_build_needs_no_gpu_and_an_index(tmp_path, has_gpu, has_index, expected_installs, expected_output):
    if has_index:
        write_index(tmp_path / "index")
    (tmp_path / "nvidia-smi").write_text(f"#!/bin/sh\nexit {0 if has_gpu else 9}\n")
    (tmp_path / "nvidia-smi").chmod(0o755)
    environment = {
        "PATH": f"{tmp_path}:{os.environ['PATH']}",
        "PIP_CONFIG_FILE": os.devnull,
        "PIP_DISABLE_PIP_VERSION_CHECK": "1",
        "PIP_TARGET": str(tmp_path / "target"),
        "TORCH_CPU_INDEX": (tmp_path / "index").as_uri(),
    }
    command = [PROJECT_ROOT / "scripts" / "install_torch.sh", sys.executable, "-m", "pip"]
    assert expected_output in subprocess.check_output(command, env=environment, text=True)
    assert [path.name for path in tmp_path.glob("target/*")] == expected_installs
