"""The default process count on machines and in containers of different sizes."""

from types import SimpleNamespace

import pytest

from monitor.core import resources

GIB = 2**30


@pytest.mark.parametrize(
    ("physical_bytes", "limit_files", "expected_count"),
    [
        (64 * GIB, {}, 8),
        (4 * GIB, {}, 3),
        (GIB, {}, 1),
        (64 * GIB, {"plant.slice/monitor.service/memory.max": "max\n"}, 8),
        (64 * GIB, {"plant.slice/monitor.service/memory.max": "max\n", "plant.slice/memory.max": f"{3 * GIB}\n"}, 2),
        (64 * GIB, {"memory.max": f"{5 * GIB}\n"}, 4),
        (64 * GIB, {"memory/memory.limit_in_bytes": f"{6 * GIB}\n"}, 5),
    ],
)
def test_process_count_respects_cores_and_memory(physical_bytes, limit_files, expected_count, tmp_path, monkeypatch):
    for name, text in {"membership": "0::/plant.slice/monitor.service\n", **limit_files}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    monkeypatch.setattr(resources, "_CGROUP_ROOT", tmp_path)
    monkeypatch.setattr(resources, "_CGROUP_MEMBERSHIP", tmp_path / "membership")
    monkeypatch.setattr(resources, "cpu_count", lambda: 8)
    monkeypatch.setattr("psutil.virtual_memory", lambda: SimpleNamespace(total=physical_bytes))
    assert resources.get_default_process_count() == expected_count
