"""A receiver of webhooks on loopback, which can be down."""

import threading
import time
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, HTTPServer

from standardwebhooks import Webhook


class Receiver(HTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}/hook"
        self.status, self.taken, self.refused = 204, [], []
        self.headers, self.drips = {"location": "/elsewhere"}, False
        threading.Thread(target=self.serve_forever, args=(0.05,), daemon=True).start()

    def __exit__(self, *_):
        self.drips = False
        self.shutdown()
        self.server_close()

    def messages(self, secret):
        """Each once, as the format's own library verifies them."""
        verify = Webhook(secret.read_text().strip()).verify
        return list({h["webhook-id"]: verify(body, h) for body, h in self.taken}.values())


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body, status = self.rfile.read(int(self.headers["content-length"])), self.server.status
        if self.server.drips:
            self._drip()
            return
        (self.server.taken if status < 300 else self.server.refused).append(
            (body, dict(self.headers))
        )
        self.send_response(status)
        for name, value in self.server.headers.items():
            self.send_header(name, value)
        self.end_headers()

    def _drip(self):
        with suppress(OSError):
            self.wfile.write(b"HTTP/1.1 200 OK\r\nslow: ")
            while self.server.drips:
                self.wfile.write(b".")
                time.sleep(0.05)

    def log_message(self, *_):
        pass
