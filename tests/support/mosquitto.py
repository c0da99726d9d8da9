"""A Mosquitto broker on the loopback interface."""

import getpass
import json
import os
import shutil
import socket
import subprocess

from paho.mqtt import publish

from tests.support.commands import wait_until
from tests.support.postgres import find_free_port


class Broker:
    """A Mosquitto process with a plain port, a port that requires TLS and a client certificate, and one login."""

    def __init__(self, directory, certificates):
        search_path = [os.environ.get("MONITOR_TEST_MOSQUITTO", ""), os.environ["PATH"], "/usr/sbin"]
        self._executable = shutil.which("mosquitto", path=os.pathsep.join(filter(None, search_path)))
        assert self._executable, "Mosquitto is not installed. `make test` installs it."
        self.port, self.tls_port, self._config_path = find_free_port(), find_free_port(), directory / "mosquitto.conf"
        subprocess.run(["mosquitto_passwd", "-b", "-c", directory / "logins", "reader", "hunter2"], check=True)
        self._config_path.write_text(
            f"user {getpass.getuser()}\nlog_dest none\nallow_anonymous true\npassword_file {directory}/logins\n"
            f"persistence true\npersistence_location {directory}/\n"
            f"listener {self.port} 127.0.0.1\n"
            f"listener {self.tls_port} 127.0.0.1\nrequire_certificate true\n"
            f"cafile {certificates}/client.pem\ncertfile {certificates}/server.pem\n"
            f"keyfile {certificates}/server-key.pem\n"
        )

    def start_process(self):
        self._process = subprocess.Popen([self._executable, "-c", self._config_path])
        wait_until(self._is_listening)

    def _is_listening(self):
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", self.tls_port)) == 0

    def stop_process(self):
        self._process.terminate()
        self._process.wait()

    def delete_sessions(self):
        self.stop_process()
        self._config_path.with_name("mosquitto.db").unlink()
        self.start_process()

    def publish_messages(self, *messages, retain=False, qos=1):
        payloads = [(topic, body if isinstance(body, str | bytes) else json.dumps(body)) for topic, body in messages]
        publish.multiple([(topic, payload, qos, retain) for topic, payload in payloads], "127.0.0.1", self.port)
