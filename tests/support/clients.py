"""HTTP and WebSocket clients for a dashboard server that a test has started, and their accounts and tokens."""

from contextlib import contextmanager

import requests
from streamlit.proto.BackMsg_pb2 import BackMsg
from streamlit.proto.ForwardMsg_pb2 import ForwardMsg
from websockets.sync.client import connect

from monitor.auth.accounts import create_account
from monitor.auth.tokens import create_api_token
from monitor.core.enums import Role

PASSWORD = "three green pumps"


def add_test_account(database, name, role=Role.ADMIN):
    with database.write() as connection:
        create_account(connection, name, PASSWORD, role, "test")


def add_test_token(database, name, role=Role.VIEWER, days=None):
    with database.write() as connection:
        return create_api_token(connection, name, role, days, "test")


class ServerClient(requests.Session):
    """A session that takes paths relative to `url`, and follows no redirects."""

    def __init__(self, url, token=None):
        super().__init__()
        self.url = url
        self.trust_env = False  # ignore proxy variables
        self.headers.update({"Connection": "close", "Authorization": token and f"Bearer {token}"})

    def request(self, method, path, **options):
        return super().request(method, self.url + path, **options | {"allow_redirects": False, "timeout": 60})

    def sign_in(self, name, password=PASSWORD, path="/login", **headers):
        return self.post(path, {"name": name, "password": password}, headers=headers)

    @contextmanager
    def open_websocket(self, session_id=None, **headers):
        """Open Streamlit's WebSocket. With `session_id`, ask to resume that session."""
        headers["Cookie"] = "; ".join(f"{name}={value}" for name, value in self.cookies.items())
        protocols = ["streamlit", "none", session_id] if session_id else None
        url = f"ws{self.url.removeprefix('http')}/_stcore/stream"
        with connect(url, additional_headers=headers, subprotocols=protocols, proxy=None, max_size=None) as websocket:
            yield websocket


def request_page(websocket, page):
    """Run the script of `page`. Return the session id, and the text of all messages that the server sent."""
    request = BackMsg()
    request.rerun_script.page_name = page
    websocket.send(request.SerializeToString())
    messages = [ForwardMsg.FromString(websocket.recv(60))]
    while not messages[-1].HasField("script_finished"):
        messages.append(ForwardMsg.FromString(websocket.recv(60)))
    new_session = next(message.new_session for message in messages if message.HasField("new_session"))
    return new_session.initialize.session_id, "".join(map(str, messages))
