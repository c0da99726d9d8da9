import pytest

from monitor.errors import Refusal
from monitor.ingest.sources import get_source_by_name
from tests.support.loading import add_source, run_monitor
from tests.support.pumps import on_sqlite, run_query


@on_sqlite
def test_only_a_command_accepts_a_relative_certificate_path_and_links_stay_links(database, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "ca-2025.pem").touch()
    (tmp_path / "ca.pem").symlink_to("ca-2025.pem")
    with pytest.raises(Refusal, match="full path on the server"):
        add_source(database, "mqtt", url="mqtts://127.0.0.1", topics="#", authority="ca.pem")
    run_monitor(database, "sources", "set", "plant", "mqtt", "url=mqtts://127.0.0.1", "topics=#", "authority=ca.pem")
    assert run_query(database, get_source_by_name, "plant").authority == str(tmp_path / "ca.pem")
