"""A loopback mock of ARC, STS and the EC2 metadata service. botocore checks each signature."""

import http.server
import json
import re
import ssl
import threading
import time
import urllib.parse
from typing import Any, Optional

import botocore.auth
import botocore.awsrequest
import botocore.credentials

from .control_plane import CertificateAuthority
from .netns import Namespace
from .objects import Object, make_timestamp

REGION = "eusc-de-east-1"
RESOURCE_ARN = f"arn:aws-eusc:eks:{REGION}:123456789012:cluster/shop"
ROLES_PATH = "/latest/meta-data/iam/security-credentials/"
INSTANCE_TOKEN = "secret-imds=="
# A reply's status and its body, which is text or JSON.
Reply = tuple[int, Any]


def make_keys(access_key: str) -> Object:
    """Access keys that start with "STATIC" have no session token."""
    token = None if access_key.startswith("STATIC") else f"secret+token/{access_key}=="
    return {"AccessKeyId": access_key, "SecretAccessKey": f"secret/{access_key}", "SessionToken": token}


class AwsHandler(http.server.BaseHTTPRequestHandler):
    mock: "AwsMock"

    def verify_signature(self, service: str, body: bytes) -> Optional[str]:
        """Returns the access key of a correct signature."""
        match = re.search(r"=(\w+)/\S+ SignedHeaders=(\S+), Signature=(\w+)", self.headers["Authorization"] or "")
        if not match:
            return None
        access_key, names, signature = match.groups()
        keys = botocore.credentials.Credentials(*make_keys(access_key).values())
        headers = {name: self.headers[name] for name in names.split(";")}
        request = botocore.awsrequest.AWSRequest(self.command, f"https://{headers['host']}{self.path}", headers, body)
        request.context["timestamp"] = headers["x-amz-date"]
        signer = botocore.auth.SigV4Auth(keys, service, REGION)
        expected = signer.signature(signer.string_to_sign(request, signer.canonical_request(request)), request)
        return access_key if signature == expected and headers.get("x-amz-security-token") == keys.token else None

    def serve_arc(self) -> Reply:
        access_key = self.verify_signature("arc-zonal-shift", b"")
        if not access_key or access_key in self.mock.revoked_keys:
            return 403, {"message": "The security token included in the request is invalid."}
        self.mock.poll_keys.append(access_key)
        return 200, {"arn": RESOURCE_ARN, "appliedWeights": {}, "zonalShifts": [], "autoshifts": []}

    def serve_sts(self) -> Reply:
        body = self.rfile.read(int(self.headers["Content-Length"]))
        form = dict(urllib.parse.parse_qsl(body.decode()))
        action = form["Action"]
        if action == "AssumeRole":
            caller = self.verify_signature("sts", body)
        else:
            caller = self.mock.web_identities.get(form["WebIdentityToken"])
        if not caller or form["Version"] != "2011-06-15":
            return 403, {"Error": {"Code": "AccessDenied", "Message": f"{form} {self.headers}"}}
        if self.headers["Accept"] != "application/json":
            return 200, f"<{action}Response/>"
        self.mock.sts_forms.append(form)
        keys = make_keys(f"{caller}_{form['RoleArn'].rpartition('/')[2]}")
        keys["Expiration"] = time.time() + self.mock.role_seconds
        return 200, {f"{action}Response": {f"{action}Result": {"Credentials": keys}}}

    def serve_metadata(self) -> Reply:
        if (self.command, self.path) == ("PUT", "/latest/api/token"):
            return (200, INSTANCE_TOKEN) if self.headers["X-aws-ec2-metadata-token-ttl-seconds"] else (400, "")
        if self.headers["X-aws-ec2-metadata-token"] != INSTANCE_TOKEN:
            return 401, ""
        role = self.mock.instance_role
        if role and self.path == ROLES_PATH:
            return 200, role
        if role and self.path == ROLES_PATH + role:
            keys = make_keys("INSTANCE")
            token = keys.pop("SessionToken")
            return 200, {**keys, "Code": "Success", "Token": token, "Expiration": make_timestamp(3600)}
        return 404, ""

    def serve_request(self) -> None:
        if self.path.startswith("/latest/"):
            status, body = self.serve_metadata()
        elif self.command == "POST":
            status, body = self.serve_sts()
        else:
            status, body = self.serve_arc()
        data = (body if isinstance(body, str) else json.dumps(body)).encode()
        self.send_response(status)
        self.send_header("Content-Length", str(len(data)))
        self.end_headers()
        self.wfile.write(data)

    do_GET = do_POST = do_PUT = serve_request

    def log_message(self, *_: Any) -> None:
        pass


class AwsMock:
    """The access key of an assumed role is that of its caller, an underscore, and the role's name."""

    def __init__(self, namespace: Namespace) -> None:
        self.poll_keys: list[str] = []
        self.sts_forms: list[dict[str, str]] = []
        self.revoked_keys: set[str] = set()
        self.web_identities: dict[str, str] = {}
        self.instance_role: Optional[str] = "node+role@1"
        self.role_seconds = 900
        authority = CertificateAuthority(namespace.directory, "aws-ca")
        tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        tls.load_cert_chain(*authority.issue_certificate("aws", "/CN=aws", "IP:127.0.0.1"))
        handler = type("Handler", (AwsHandler,), {"mock": self})
        with namespace.enter():
            self.servers = [http.server.HTTPServer(("127.0.0.1", 0), handler) for _ in range(2)]
        api_server, metadata_server = self.servers
        api_server.socket = tls.wrap_socket(api_server.socket, server_side=True)
        for server in self.servers:
            threading.Thread(target=server.serve_forever, args=(0.05,)).start()
        # With these, no source can reach an address other than the mock's.
        self.variables = {
            "AWS_ENDPOINT_URL": f"https://127.0.0.1:{api_server.server_port}",
            "AWS_ENDPOINT_URL_STS": f"https://127.0.0.1:{api_server.server_port}",
            "AWS_CA_BUNDLE": str(authority.certificate),
            "AWS_EC2_METADATA_SERVICE_ENDPOINT": f"http://127.0.0.1:{metadata_server.server_port}/",
        }

    def close(self) -> None:
        for server in self.servers:
            server.shutdown()
            server.server_close()
