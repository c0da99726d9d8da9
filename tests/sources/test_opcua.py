"""OPC UA sources, against a local asyncua server."""

import asyncio
import re
import shutil
import subprocess
import threading
from datetime import timedelta

import pytest
from asyncua import Server, ua
from asyncua.crypto.permission_rules import User, UserRole
from cryptography import x509
from cryptography.x509.oid import ExtendedKeyUsageOID

from monitor.core.paths import PROJECT_ROOT
from monitor.errors import Refusal
from monitor.ingest import rebuild
from monitor.sources.opcua import connection as opcua_connection
from monitor.sources.opcua import reader
from monitor.storage.devices import get_device_by_name, get_signal_units
from tests.support.loading import (
    add_source,
    get_time_ago,
    pull_source,
    read_stored_readings,
    read_stored_values,
    run_monitor,
)
from tests.support.postgres import find_free_port

START = get_time_ago(days=9)


class UserManager:
    def get_user(self, iserver, username=None, password=None, certificate=None):
        return User(UserRole.User) if (username, password) in ((None, None), ("reader", "hunter2")) else None


class Historian:
    """An asyncua server in a thread. It returns three values for each request, with continuation points."""

    def __init__(self, certificates):
        self.url, self._loop = f"opc.tcp://127.0.0.1:{find_free_port()}", asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever)
        self._thread.start()
        self.run_coroutine(self._start_server(certificates))

    def run_coroutine(self, coroutine):
        return asyncio.run_coroutine_threadsafe(coroutine, self._loop).result(60)

    async def _start_server(self, certificates):
        self.server = server = Server(user_manager=UserManager())
        await server.init()
        server.set_endpoint(self.url)
        await server.set_application_uri("urn:test:server")
        await server.register_namespace("urn:test:plant")
        await server.load_certificate(certificates / "server.pem")
        await server.load_private_key(certificates / "server-key.pem")
        policies = ua.SecurityPolicyType
        server.set_security_policy([policies.NoSecurity, policies.Basic256Sha256_SignAndEncrypt])
        self.storage = server.iserver.history_manager.storage
        self.storage.max_history_data_response_size = 3
        await server.start()

    async def add_line(self, line):
        line_node = await self.server.nodes.objects.add_object_with_id(ua.NodeId(line, 2), ua.QualifiedName("line", 2))
        pump = await line_node.add_object(2, "pump")
        zero = ua.Variant.from_python(0.0)
        await pump.add_variable_with_id(ua.NodeId(f"{line}.serial", 2), ua.QualifiedName("serial", 2), zero)
        flow = await pump.add_variable_with_id(ua.NodeId(f"{line}.flow", 2), ua.QualifiedName("flow", 2), zero)
        units = ua.Variant.from_python(ua.EUInformation(DisplayName=ua.LocalizedText("m³/h")))
        await flow.add_property_with_id(ua.NodeId(f"{line}.units", 2), ua.QualifiedName("EngineeringUnits"), units)
        await flow.write_attribute(ua.AttributeIds.Historizing, ua.DataValue(ua.Variant.from_python(True)))
        await self.storage.new_historized_node(flow.nodeid, None)

    def record_value(self, line, hours, value, status="Good"):
        time, code = START + timedelta(hours=hours), ua.StatusCode(getattr(ua.StatusCodes, status))
        self.run_coroutine(
            self.storage.save_node_value(
                ua.NodeId(f"{line}.flow", 2), ua.DataValue(ua.Variant.from_python(value), code, time)
            )
        )

    def close(self):
        self.run_coroutine(self.server.stop())
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()


@pytest.fixture(scope="module")
def historian(certificates):
    historian = Historian(certificates)
    yield historian
    historian.close()


@pytest.fixture
def line(historian, request):
    """The node id of a new object that contains a pump, whose `flow` has history and whose `serial` has none."""
    historian.run_coroutine(historian.add_line(request.node.name))
    return request.node.name


@pytest.mark.slow
def test_reads_history_through_continuation_points_and_maps_status_codes(database, historian, line, monkeypatch):
    monkeypatch.setattr(reader, "_VALUES_PER_PAGE", 5)
    for hours in range(0, 200, 10):
        historian.record_value(line, hours, float(hours))
    for hours, status in enumerate(["BadSensorFailure", "UncertainLastUsableValue", "BadNoData", "GoodClamped"], 200):
        historian.record_value(line, hours, 7.0, status)
    add_source(database, "opcua", url=historian.url, nodes=f"ns=2;s={line}")
    assert pull_source(database).state == "working"
    assert read_stored_values(database) == [*range(0, 200, 10), None, None, 7]
    with database.read() as connection:
        assert get_signal_units(connection, get_device_by_name(connection, "pump").id) == {"flow": "m³/h"}


def test_catches_up_after_a_server_outage(database, historian, line):
    historian.record_value(line, 0, 0.0)
    add_source(database, "opcua", url=historian.url, nodes=f"ns=2;s={line}.flow", history_days=10)
    pull_source(database)
    historian.run_coroutine(historian.server.bserver.stop())
    for hours in range(30, 210, 20):
        historian.record_value(line, hours, float(hours))
    assert "Cannot read opc.tcp" in pull_source(database).failures[0]
    historian.run_coroutine(historian.server.bserver.start())
    assert pull_source(database).state == "working"
    assert read_stored_values(database) == [0, *range(30, 210, 20)]


def test_corrected_device_replaces_the_import_in_one_transaction(database, historian, line, monkeypatch):
    monkeypatch.setattr(reader, "_VALUES_PER_PAGE", 2)
    for hours in range(7):
        historian.record_value(line, hours, float(hours))
    add_source(database, "opcua", url=historian.url, nodes=f"ns=2;s={line}", history_days=10)
    pull_source(database)
    original_readings = read_stored_readings(database)
    add_source(database, "opcua", device="fan", history_days=1)
    with monkeypatch.context() as patch:
        patch.setattr(rebuild, "rebuild_device", None)
        assert pull_source(database).state == "failed"
    assert read_stored_readings(database) == original_readings
    assert pull_source(database).state == "working"
    assert read_stored_readings(database) == {("fan", "flow"): original_readings["pump", "flow"]}
    assert "replaced after a change of settings" in run_monitor(database, "imports")


def test_variable_without_history_does_not_block_others(database, historian, line):
    historian.record_value(line, 0, 1.0)
    add_source(database, "opcua", url=historian.url, nodes=f"ns=2;s={line}.serial, ns=2;s={line}.flow")
    status = pull_source(database)
    assert (status.state, status.retry_at, read_stored_values(database)) == ("working", None, [1])
    assert "BadHistoryOperationUnsupported" in status.notes[0]
    add_source(database, "opcua", nodes=f"ns=2;s=nowhere, ns=2;s={line}.flow")
    status = pull_source(database)
    assert (status.state, "has no node" in status.notes[0]) == ("working", True)
    add_source(database, "opcua", nodes=f"ns=2;s={line}.serial")
    assert "BadHistoryOperationUnsupported" in pull_source(database).failures[0]
    add_source(database, "opcua", nodes="ns=2;s=nowhere")
    assert "has no node" in pull_source(database).failures[0]


def test_requires_encryption_matching_certificate_and_correct_password(
    database, historian, line, certificates, monkeypatch, caplog, tmp_path
):
    historian.record_value(line, 9 * 24 - 1, 1.0)
    login = {
        "url": historian.url,
        "nodes": f"ns=2;s={line}",
        "user": "reader",
        "password_variable": "MONITOR_SECRET_UA",
    }
    with pytest.raises(Refusal, match="password would be sent unencrypted"):
        add_source(database, "opcua", **login)
    client_certificate = {
        "certificate": shutil.copy(certificates / "client.pem", tmp_path / "client.crt"),
        "private_key": shutil.copy(certificates / "client-key.pem", tmp_path / "client.key"),
    }
    monkeypatch.setattr(opcua_connection, "_TIMEOUT_SECONDS", 3)
    for server, password, expected_error in (
        ("untrusted", "hunter2", "certificate"),
        ("server", "wrong", "BadUserAccessDenied"),
    ):
        monkeypatch.setenv("MONITOR_SECRET_UA", password)
        add_source(database, "opcua", **login, **client_certificate, server_certificate=certificates / f"{server}.pem")
        assert expected_error in pull_source(database).failures[0]
    assert read_stored_readings(database) == {}
    monkeypatch.setenv("MONITOR_SECRET_UA", "hunter2")
    assert "flow -> pump: flow m³/h, 1 readings" in run_monitor(database, "sources", "test", "plant")
    assert pull_source(database).state == "working"
    assert read_stored_values(database) == [1]
    assert "hunter2" not in caplog.text


@pytest.fixture
def restrict_server(historian, monkeypatch):
    """A function that installs `find_status(parameters, values)`, which may return the name of a status to answer."""
    manager = historian.server.iserver.history_manager
    read_history = manager.read_history

    def install_restriction(find_status):
        async def read_restricted_history(parameters):
            (result,) = await read_history(parameters)
            status = await find_status(parameters, result.HistoryData.DataValues)
            return [ua.HistoryReadResult(ua.StatusCode(getattr(ua.StatusCodes, status))) if status else result]

        monkeypatch.setattr(manager, "read_history", read_restricted_history)

    return install_restriction


@pytest.mark.parametrize("timestamp_kind", [ua.TimestampsToReturn.Source, ua.TimestampsToReturn.Server])
def test_reads_server_with_one_timestamp_kind_empty_weeks_and_size_limit(
    database, historian, line, restrict_server, timestamp_kind
):
    async def find_status(parameters, values):
        details = parameters.HistoryReadDetails
        if parameters.TimestampsToReturn != timestamp_kind:
            return "BadTimestampNotSupported"
        # With a continuation point, the limit is reached after some values of the window have been sent.
        if details.EndTime - details.StartTime > timedelta(hours=5) and parameters.NodesToRead[0].ContinuationPoint:
            return "BadResponseTooLarge"
        return None if values else "BadNoData"

    restrict_server(find_status)
    for hours in range(20):
        historian.record_value(line, hours, float(hours))
    add_source(database, "opcua", url=historian.url, nodes=f"ns=2;s={line}.flow", history_days=30)
    assert pull_source(database).notes == []
    assert read_stored_values(database) == list(range(20))


@pytest.mark.slow
def test_variable_that_times_out_does_not_block_others(database, historian, line, restrict_server, monkeypatch):
    async def find_status(parameters, values):
        if parameters.NodesToRead[0].NodeId.Identifier.endswith(".serial"):
            await asyncio.sleep(10)

    historian.record_value(line, 0, 1.0)
    historian.run_coroutine(
        historian.server.get_node_from_string(f"ns=2;s={line}.serial").write_attribute(
            ua.AttributeIds.Historizing, ua.DataValue(ua.Variant.from_python(True))
        )
    )
    restrict_server(find_status)
    monkeypatch.setattr(opcua_connection, "_TIMEOUT_SECONDS", 1.5)
    monkeypatch.setattr(opcua_connection, "_DISCONNECT_TIMEOUT_SECONDS", 0.1)
    add_source(database, "opcua", url=historian.url, nodes=f"ns=2;s={line}.serial, ns=2;s={line}.flow", history_days=10)
    assert "serial (BadTimeout)" in pull_source(database).notes[0]
    assert read_stored_values(database) == [1]


def test_values_are_kept_when_server_stops_during_pull(database, historian, line, restrict_server, monkeypatch):
    async def refuse_connection(source):
        raise ConnectionRefusedError

    async def find_status(parameters, values):
        if not values:
            monkeypatch.setattr(opcua_connection, "_connect_client", refuse_connection)
            return "BadTimeout"
        return None

    historian.record_value(line, 0, 1.0)
    restrict_server(find_status)
    add_source(database, "opcua", url=historian.url, nodes=f"ns=2;s={line}.flow", history_days=10)
    assert (pull_source(database).state, read_stored_values(database)) == ("failed", [1])


def test_node_id_may_have_namespace_uri_and_comma(database, historian):
    historian.run_coroutine(historian.add_line("DB1,REAL4"))
    historian.record_value("DB1,REAL4", 0, 1.0)
    nodes = "nsu=urn:test:plant;s=DB1,REAL4.flow, nsu=urn:other;i=5"
    add_source(database, "opcua", url=historian.url, nodes=nodes, history_days=10)
    (note,) = pull_source(database).notes
    assert ("'nsu=urn:other;i=5'" in note, "urn:test:plant" in note) == (True, True)
    assert read_stored_values(database) == [1]


def test_certificate_of_the_manual_has_required_extensions(tmp_path):
    """OPC 10000-6, 6.2.2."""
    manual = (PROJECT_ROOT / "docs/reference/sources.md").read_text(encoding="utf-8")
    command = re.search(r"^openssl req(.*\\\n)*.*", manual, re.MULTILINE)[0]
    subprocess.run(["sh", "-c", command], cwd=tmp_path, check=True, capture_output=True)
    extensions = x509.load_pem_x509_certificate((tmp_path / "monitor.pem").read_bytes()).extensions
    usage = extensions.get_extension_for_class(x509.KeyUsage).value
    assert usage.digital_signature & usage.content_commitment & usage.key_encipherment & usage.data_encipherment
    assert usage.key_cert_sign  # since it is self-signed
    assert ExtendedKeyUsageOID.CLIENT_AUTH in extensions.get_extension_for_class(x509.ExtendedKeyUsage).value
    assert not extensions.get_extension_for_class(x509.BasicConstraints).value.ca
