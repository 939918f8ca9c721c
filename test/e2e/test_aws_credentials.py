"""The controller's sources of AWS credentials, against a loopback mock. No test contacts AWS."""

import os
import re

import pytest
from test_shift_status import fetch_metrics

from lab import wait_until
from lab.agent import PROGRAM
from lab.aws import RESOURCE_ARN, AwsMock

ROLE_PREFIX = "arn:aws-eusc:iam::123456789012:role/"


@pytest.fixture
def aws(topology):
    mock = AwsMock(topology.node)
    yield mock
    mock.close()


@pytest.fixture
def start_poller(topology, api, aws):
    """Returns a function that starts a controller whose every AWS endpoint is the mock."""
    processes = []

    def start(**variables):
        flags = ["--kubeconfig", api.write_kubeconfig("zoneproxy-controller"), "--arc-resource", RESOURCE_ARN]
        environment = {"PATH": os.environ["PATH"], "HOME": str(topology.directory), **variables, **aws.variables}
        processes.append(topology.node.spawn(PROGRAM, "controller", *flags, "--arc-period=100ms", env=environment))
        return processes[-1]

    yield start
    for process in processes:
        print(process.read_output())
        assert process.stop() == 0
        assert "secret" not in process.read_output()


def wait_for_polls(aws, access_key, count=1):
    aws.poll_keys.clear()
    wait_until(lambda: aws.poll_keys.count(access_key) >= count, 20)


def get_poll_counts(topology):
    """Returns the counts of all polls and of failed ones."""
    metrics = fetch_metrics(topology)
    return [int(re.search(rf"_arc_{name}_total (\d+)", metrics)[1]) for name in ("polls", "poll_failures")]


def write_profile_file(topology, name, contents):
    """Saves ~/.aws/`name` as Notepad does, with a byte order mark and CRLF."""
    directory = topology.directory / ".aws"
    directory.mkdir(exist_ok=True)
    (directory / "new").write_text(contents, encoding="utf-8-sig", newline="\r\n")
    (directory / "new").replace(directory / name)


def test_a_web_identity_is_refreshed_before_it_expires(topology, aws, start_poller):
    token_path = topology.directory / "web-token"
    token_path.write_text("secret+first&\n")
    aws.web_identities = {"secret+first&": "FIRST"}
    aws.role_seconds = 6
    process = start_poller(AWS_WEB_IDENTITY_TOKEN_FILE=str(token_path), AWS_ROLE_ARN=ROLE_PREFIX + "arc")
    wait_for_polls(aws, "FIRST_arc")

    token_path.write_text("secret+second")
    wait_until(lambda: "cannot refresh the AWS credentials" in process.read_output(), 20)
    wait_for_polls(aws, "FIRST_arc")
    aws.role_seconds = 900
    aws.web_identities = {"secret+second": "SECOND"}
    wait_for_polls(aws, "SECOND_arc", 3)
    assert len(aws.sts_forms) == 2
    assert process.read_output().count(f"web identity: assuming {ROLE_PREFIX}arc: HTTP 403 AccessDenied") == 1
    poll_count, failure_count = get_poll_counts(topology)
    assert poll_count >= 4 and failure_count == 0


def test_rejected_keys_make_the_controller_read_its_profile_again(topology, aws, start_poller):
    aws.instance_role = None
    process = start_poller()
    wait_until(lambda: "AWS credentials from the instance role: the instance has no role" in process.read_output())
    poll_count, failure_count = get_poll_counts(topology)
    assert poll_count == failure_count > 0
    aws.instance_role = "node+role@1"
    wait_for_polls(aws, "INSTANCE")

    keys = "# Rotated monthly\n[default]\naws_access_key_id = STATIC ; current\naws_secret_access_key = secret/STATIC\n"
    write_profile_file(topology, "credentials", keys)
    aws.revoked_keys.add("INSTANCE")
    wait_for_polls(aws, "STATIC")

    inner = f"[profile inner]\nrole_arn = {ROLE_PREFIX}inner\ncredential_source = Ec2InstanceMetadata\n"
    outer = f"[default]\nrole_arn = {ROLE_PREFIX}outer\nsource_profile = inner\n"
    options = "external_id = a&b=c\nrole_session_name = drill\nduration_seconds = 900\n"
    write_profile_file(topology, "config", inner + outer + options)
    aws.revoked_keys.add("STATIC")
    wait_for_polls(aws, "INSTANCE_inner_outer")
    assert [
        (form["RoleSessionName"], form.get("ExternalId"), form.get("DurationSeconds")) for form in aws.sts_forms
    ] == [("zoneproxy-controller", None, None), ("drill", "a&b=c", "900")]

    write_profile_file(topology, "config", "[default]\nsso_session = company\n")
    write_profile_file(topology, "credentials", "")
    aws.revoked_keys.add("INSTANCE_inner_outer")
    wait_until(lambda: "AWS profile default: SSO and console logins are not supported" in process.read_output())
