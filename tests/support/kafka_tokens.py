"""An OIDC token server on loopback. Kafka checks its tokens against the key that it publishes."""

import base64
import json
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, unquote_plus

from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import padding, rsa

from tests.support.kafka_secured import PASSWORD


def _encoded(data):
    data = data if isinstance(data, bytes) else json.dumps(data).encode()
    return base64.urlsafe_b64encode(data).rstrip(b"=").decode()


class Issuer:
    def __init__(self):
        self._key = rsa.generate_private_key(65537, 2048)

    def key_set(self):
        modulus = _encoded(self._key.public_key().public_numbers().n.to_bytes(256))
        return json.dumps({"keys": [{"kty": "RSA", "kid": "1", "n": modulus, "e": "AQAB"}]})

    def token(self, subject, audience, seconds):
        now = int(time.time())
        claims = {"sub": subject, "aud": audience, "iss": "tests", "iat": now}
        claims["exp"] = now + seconds + 1
        text = f"{_encoded({'alg': 'RS256', 'kid': '1'})}.{_encoded(claims)}"
        signature = self._key.sign(text.encode(), padding.PKCS1v15(), hashes.SHA256())
        return f"{text}.{_encoded(signature)}"


class TokenServer(ThreadingHTTPServer):
    """Knows the client `root`. A token's audience is the scope that was asked for."""

    def __init__(self, issuer):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}/token"
        self.issuer, self.issued = issuer, []
        self.subject, self.lifetime_seconds = "root", 300
        self.client, self.decode, self.logins = ["root", PASSWORD], unquote_plus, []
        self.answer = None  # a status and a body, in place of a token
        threading.Thread(target=self.serve_forever, args=[0.02], daemon=True).start()

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        form = parse_qs(self.rfile.read(int(self.headers["Content-Length"])).decode())
        status, body = self.server.answer or self._grant(form)
        self.send_response(status)
        self.end_headers()
        self.wfile.write(json.dumps(body).encode())

    def _grant(self, form):
        server = self.server
        login = base64.b64decode(self.headers["Authorization"].removeprefix("Basic ")).decode()
        server.logins.append(login)
        client = [server.decode(part) for part in login.split(":", 1)]
        if (client, form["grant_type"]) != (server.client, ["client_credentials"]):
            return 401, {"error": "invalid_client", "error_description": f"not {login}"}
        token = server.issuer.token(server.subject, form["scope"][0], server.lifetime_seconds)
        server.issued.append(token)
        return 200, {"access_token": token, "expires_in": server.lifetime_seconds}

    def log_message(self, *_):
        pass
