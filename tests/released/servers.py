"""Minimal servers for the recorded sources. Each serves one signal, `flow`, of one device."""

import asyncio
import json
import os
import shutil
import socket
import sqlite3
import subprocess
import threading
from contextlib import closing, contextmanager

from asyncua import Server, ua
from paho.mqtt import publish

from tests.support.commands import wait_until
from tests.support.postgres import find_free_port

SQL_DEVICE, OPCUA_DEVICE, MQTT_DEVICE = "sql-meter", "opcua-meter", "mqtt-meter"
SQL_FILE_NAME = "historian.db"
OPCUA_NODE = "ns=2;s=flow"
MQTT_TOPIC = f"plant/{MQTT_DEVICE}"


def write_sql_historian(flow):
    """Write the series `flow` to the table `readings` of `SQL_FILE_NAME` in the working directory."""
    with closing(sqlite3.connect(SQL_FILE_NAME)) as connection, connection:
        connection.execute("CREATE TABLE readings (time TEXT, flow REAL)")
        rows = [(timestamp.isoformat(), value) for timestamp, value in flow.items()]
        connection.executemany("INSERT INTO readings VALUES (?, ?)", rows)


@contextmanager
def run_opcua_server(flow):
    """Serve the series `flow` as the history of `OPCUA_NODE`, and yield the server's URL."""
    url = f"opc.tcp://127.0.0.1:{find_free_port()}"

    async def start_server():
        server = Server()
        await server.init()
        server.set_endpoint(url)
        server.set_security_policy([ua.SecurityPolicyType.NoSecurity])
        device = await server.nodes.objects.add_object(2, OPCUA_DEVICE)
        node_id = ua.NodeId("flow", 2)
        variable = await device.add_variable_with_id(node_id, ua.QualifiedName("flow", 2), ua.Variant.from_python(0.0))
        await variable.write_attribute(ua.AttributeIds.Historizing, ua.DataValue(ua.Variant.from_python(True)))
        storage = server.iserver.history_manager.storage
        await storage.new_historized_node(node_id, None)
        for timestamp, value in flow.items():
            reading = ua.DataValue(ua.Variant.from_python(float(value)), ua.StatusCode(), timestamp.to_pydatetime())
            await storage.save_node_value(node_id, reading)
        await server.start()
        return server

    with closing(asyncio.new_event_loop()) as loop:
        server = loop.run_until_complete(start_server())
        thread = threading.Thread(target=loop.run_forever)
        thread.start()
        try:
            yield url
        finally:
            loop.call_soon_threadsafe(loop.stop)
            thread.join()
            loop.run_until_complete(server.stop())


@contextmanager
def run_mqtt_broker():
    """Run Mosquitto on loopback, and yield its port."""
    program = shutil.which("mosquitto", path=os.pathsep.join([os.environ["PATH"], "/usr/sbin"]))
    assert program, "Mosquitto is not installed. `make test` installs it."
    port = find_free_port()

    def is_listening():
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", port)) == 0

    with subprocess.Popen([program, "-p", str(port)], stderr=subprocess.DEVNULL) as process:
        try:
            wait_until(is_listening)
            yield port
        finally:
            process.terminate()


def publish_readings(port, flow):
    payloads = [json.dumps({"ts": timestamp.isoformat(), "flow": value}) for timestamp, value in flow.items()]
    publish.multiple([(MQTT_TOPIC, payload, 1, False) for payload in payloads], "127.0.0.1", port)
