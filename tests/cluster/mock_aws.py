"""A moto server on loopback, which can be told to misbehave."""

import logging
import threading
import uuid
from contextlib import contextmanager

import boto3
import pytest
from werkzeug.serving import make_server

KEY, SECRET, REGION = "testing", "not-a-real-secret", "us-east-1"


@contextmanager
def serving(application, host="127.0.0.1"):
    """Serves a WSGI application by default on loopback, and gives its HOST:PORT."""
    logging.getLogger("werkzeug").setLevel(logging.ERROR)
    server = make_server(host, 0, application, threaded=True)
    threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
    try:
        yield f"{host}:{server.server_port}"
    finally:
        server.shutdown()
        server.server_close()


class MockAws:
    def __init__(self):
        from moto.server import DomainDispatcherApplication, create_backend_app

        self._moto = DomainDispatcherApplication(create_backend_app)
        self.endpoint = None
        self.behave()

    def behave(self):
        self.read_only = False
        self.faults = []
        """The status and error code with which to answer each of the next requests; None for no fault."""
        self.requests = []

    def __call__(self, request, respond):
        method = request["REQUEST_METHOD"]
        self.requests.append((method, request["PATH_INFO"]))
        if f"Credential={KEY}/" not in request.get("HTTP_AUTHORIZATION", ""):
            status, code = "403 Forbidden", "InvalidAccessKeyId"
        elif self.read_only and method not in ("GET", "HEAD"):
            status, code = "403 Forbidden", "AccessDenied"
        elif self.faults and (fault := self.faults.pop(0)):
            status, code = fault
        else:
            return self._moto(request, respond)
        respond(status, [("Content-Type", "application/xml")])
        return [f"<Error><Code>{code}</Code><Message>{code}</Message></Error>".encode()]

    def client(self, service):
        return boto3.client(service, REGION, endpoint_url=f"http://{self.endpoint}")

    def uri(self, path):
        return f"s3://{path}?endpoint_override={self.endpoint}&scheme=http&region={REGION}"

    def new_bucket(self):
        name = f"b-{uuid.uuid4().hex[:8]}"
        self.client("s3").create_bucket(Bucket=name)
        return name


@pytest.fixture(scope="session")
def aws_server():
    server = MockAws()
    with serving(server) as server.endpoint:
        yield server


@pytest.fixture
def aws(aws_server, monkeypatch, tmp_path):
    """The server, with every AWS client of this test pointed at it, and away from the user's keys."""
    for name in ("AWS_PROFILE", "AWS_SESSION_TOKEN"):
        monkeypatch.delenv(name, raising=False)
    for name, value in {
        "AWS_ACCESS_KEY_ID": KEY,
        "AWS_SECRET_ACCESS_KEY": SECRET,
        "AWS_DEFAULT_REGION": REGION,
        "AWS_ENDPOINT_URL": f"http://{aws_server.endpoint}",
        "AWS_EC2_METADATA_DISABLED": "true",
        "AWS_CONFIG_FILE": str(tmp_path / "no-config"),
        "AWS_SHARED_CREDENTIALS_FILE": str(tmp_path / "no-credentials"),
    }.items():
        monkeypatch.setenv(name, value)
    aws_server.behave()
    return aws_server
