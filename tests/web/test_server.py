"""The server's start-up checks, and its Host and Origin checks without accounts."""

import json
import socket
import subprocess
import sys
from http.client import HTTPConnection

import pytest

from monitor.errors import Refusal
from monitor.web.server import check_can_listen
from tests.support.browser import run_dashboard_server

UPGRADE_HEADERS = {
    "Connection": "Upgrade",
    "Upgrade": "websocket",
    "Sec-WebSocket-Version": "13",
    "Sec-WebSocket-Key": "AAAAAAAAAAAAAAAAAAAAAA==",
}


def test_refuses_port_in_use():
    with socket.create_server(("127.0.0.1", 0)) as listener, pytest.raises(Refusal, match="another with --port"):
        check_can_listen("127.0.0.1", listener.getsockname()[1])


def test_server_module_does_not_import_streamlit():
    code = "import sys, monitor.web.server; sys.exit('streamlit' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


@pytest.mark.slow
def test_rejects_foreign_host_and_origin(tmp_path):
    def send_get(path, **headers):
        connection = HTTPConnection(url.removeprefix("http://"))
        connection.request("GET", path, headers=headers)
        return connection.getresponse()

    with run_dashboard_server(tmp_path / "plant.db", "--no-worker") as url:
        assert json.load(send_get("/api/health")) == {"status": "ok", "worker_running": False}
        assert "frame-ancestors 'none'" in send_get("/review", Host="localhost:1").headers["Content-Security-Policy"]
        assert send_get("/_stcore/stream", Origin=url, **UPGRADE_HEADERS).status == 101
        for headers in ({"Host": "plant.example"}, {"Host": "127.0.0.1.example"}, {"Host": "[::"}):
            assert send_get("/api/health", **headers).status == 403
        for origin in ("http://plant.example", "http://127.0.0.1:1", "null"):
            assert send_get("/", Origin=origin).status == 403
            assert send_get("/_stcore/stream", Origin=origin, **UPGRADE_HEADERS).status == 403
