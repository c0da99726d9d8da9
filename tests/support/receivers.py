"""A webhook and a mail server on the loopback interface, which record what they receive."""

import email
import email.policy
import json
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from aiosmtpd.controller import Controller

from tests.support.postgres import find_free_port


class Webhook(ThreadingHTTPServer):
    """Responds with `status`, and blocks while `may_respond` is cleared. `posts` has the bodies that it accepted."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _WebhookHandler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.status = 200
        self.max_body_size = 2**20
        self.request_paths = []
        self.posts = []
        self.may_respond = threading.Event()
        self.may_respond.set()

    def pop_posts(self):
        posts, self.posts = self.posts, []
        return posts

    def pop_titles(self):
        return [post["title"] for post in self.pop_posts()]

    def handle_error(self, request, client_address):
        """Ignore the broken connection of a client that has timed out."""


class _WebhookHandler(BaseHTTPRequestHandler):
    def do_POST(self):
        post = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.server.request_paths.append(self.path)
        self.server.may_respond.wait()
        status = 413 if int(self.headers["Content-Length"]) > self.server.max_body_size else self.server.status
        if status == 200:
            self.server.posts.append(post)
        body = b"ok" if status == 200 else f"not found: {self.path}".encode()
        self.send_response(status)
        self.send_header("Location", "/login")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def do_GET(self):
        self.send_response(200)
        self.end_headers()

    def log_message(self, *_):
        pass


@contextmanager
def serve_webhook():
    with Webhook() as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield server
        finally:
            server.may_respond.set()
            server.shutdown()


class Mailbox:
    """An aiosmtpd handler that accepts every recipient except `gone@...`."""

    def __init__(self, port):
        self.port, self.mails = port, []

    def build_url(self, to="crew@example.com"):
        return f"mailto://127.0.0.1:{self.port}?from=monitor@example.com&to={to}"

    async def handle_RCPT(self, server, session, envelope, address, options):
        if address.startswith("gone@"):
            return "550 No such user"
        envelope.rcpt_tos.append(address)
        return "250 OK"

    async def handle_DATA(self, server, session, envelope):
        self.mails.append((envelope.rcpt_tos, email.message_from_bytes(envelope.content, policy=email.policy.default)))
        return "250 OK"


@contextmanager
def serve_mailbox(**options):
    mailbox = Mailbox(find_free_port())
    controller = Controller(mailbox, "127.0.0.1", mailbox.port, server_hostname="localhost", **options)
    controller.start()
    try:
        yield mailbox
    finally:
        controller.stop()
