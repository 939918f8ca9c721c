"""A start-up error is reported in one line, before any change to the ruleset."""

import pytest

from lab.agent import DEFAULT_FLAGS, PROGRAM, get_directory_flags

KUBECONFIG = """
current-context: c
contexts: [{name: c, context: {cluster: k, user: u}}]
clusters: [{name: k, cluster: {server: "https://127.0.0.1:1"}}]
users: [{name: u, user: {token: secret}}]
"""


def assert_single_error_line(topology, completed, cause):
    assert completed.returncode in (1, 2) and len(completed.stderr.splitlines()) == 1, completed.stderr
    assert cause in completed.stderr and "secret" not in completed.stderr
    assert not topology.node.list_ruleset()


def test_flags(topology, manifests, run_zoneproxy):
    for flags, cause in (
        (["--colour"], "unknown flag --colour; see zoneproxy run --help"),
        (["--cluster"], "--cluster"),
        (["--cluster-cidr"], "needs a value"),
        (["extra"], 'unexpected argument "extra"'),
        (["--cluster-cidr=10.0.0.0/33"], '--cluster-cidr: "10.0.0.0/33" is not a CIDR'),
        (["--cluster-cidr=10.0.0.0/8,11.0.0.0/8"], "one for each family"),
        (["--conntrack-max-per-core=-1"], "--conntrack-max-per-core: -1 is not between"),
        (["--masquerade-all=maybe"], "neither true nor false"),
        (["--proxy-mode=ebpf"], "--proxy-mode"),
        (["--iptables-sync-period=30"], "not a duration"),
        (["--iptables-masquerade-bit=32"], "between 0 and 31"),
        (["--nodeport-addresses=primary,10.0.0.0/8,primary"], '--nodeport-addresses: "primary" is listed twice'),
        (["--nodeport-addresses=Primary"], '"Primary" is not a CIDR, "primary", "localhost" or "all"'),
        (["--feature-gates=AllowServiceExternalIPs"], "--feature-gates: expected NAME=true or NAME=false"),
        (["--feature-gates=AllAlpha=maybe"], 'AllAlpha must be true or false, got "maybe"'),
        (["--bind-address=x"], "--bind-address"),
        (["--detect-local-mode=BridgeInterface"], "--pod-bridge-interface"),
        (["--detect-local-mode=Guess"], "NodeCIDR"),
        (["--healthz-bind-address=:99999"], "--healthz-bind-address"),
        (["--hostname-override=a&b"], "not a valid Node name"),
        (["--kubeconfig=x"], "not both"),
        (["--manifests=/no/such/directory"], "needs a directory"),
        (["--config=/no/such/file"], "No such file"),
    ):
        assert_single_error_line(topology, run_zoneproxy("run", *DEFAULT_FLAGS, *manifests.get_flags(), *flags), cause)
    assert_single_error_line(
        topology, run_zoneproxy("run", *DEFAULT_FLAGS, env={}), "pass --kubeconfig FILE or --manifests DIR"
    )
    assert_single_error_line(topology, run_zoneproxy("frobnicate"), "unknown command")


@pytest.mark.parametrize(
    "old, new, cause",
    [
        (KUBECONFIG, "", "is empty"),
        ("contexts: [", "contexts: ]", "line 3"),
        ("current-context: c", "", "use-context"),
        ("current-context: c", "current-context: d", 'no context is named "d"; the contexts are: c'),
        ("user: u}", "user: v}", 'no user is named "v"'),
        ('server: "https://127.0.0.1:1"', "", "--master"),
        ("https://", "https://me:secret@", "address is wrong"),
        ("https://", "ftp://", "https://"),
        ("token: secret", 'token: "secret\\r\\nX: y"', "control character"),
        ("token: secret", "tokenFile: /no/token", "cannot read /no/token"),
        ("token: secret", "client-certificate: c.pem", "go together"),
        ("server:", "certificate-authority-data: '!!', server:", "not base64"),
        ("server:", "proxy-url: 'ftp://me:secret@127.0.0.1', server:", "proxy-url is invalid: the scheme"),
        ("token: secret", "auth-provider: {name: oidc}", "exec plugin"),
    ],
    ids=lambda value: value[:12],
)
def test_kubeconfig(topology, run_zoneproxy, tmp_path, old, new, cause):
    (tmp_path / "kubeconfig").write_text(KUBECONFIG.replace(old, new))
    assert_single_error_line(
        topology, run_zoneproxy("run", *DEFAULT_FLAGS, "--kubeconfig", tmp_path / "kubeconfig"), cause
    )


def test_a_missing_capability(topology, manifests):
    command_without_capability = ("setpriv", "--bounding-set=-net_admin", PROGRAM)
    for arguments in ("run", *DEFAULT_FLAGS, *manifests.get_flags(), *get_directory_flags(topology.node)), ("cleanup",):
        assert_single_error_line(
            topology, topology.node.try_run(*command_without_capability, *arguments), "needs CAP_NET_ADMIN"
        )


def test_a_kernel_without_nftables(topology, manifests):
    """strace's fault injection simulates such a kernel."""
    completed = topology.node.try_run(
        "strace",
        "-o",
        "/dev/null",
        "-e",
        "inject=socket:error=EPROTONOSUPPORT",
        PROGRAM,
        "run",
        *DEFAULT_FLAGS,
        *manifests.get_flags(),
        *get_directory_flags(topology.node),
        env={"ASAN_OPTIONS": "detect_leaks=0"},
    )
    assert_single_error_line(topology, completed, "load the nf_tables module")
    completed = topology.node.try_run(
        "strace",
        "-o",
        "/dev/null",
        "-e",
        "inject=sendmsg:error=ENOENT",
        PROGRAM,
        "run",
        *DEFAULT_FLAGS,
        *manifests.get_flags(),
        *get_directory_flags(topology.node),
        env={"ASAN_OPTIONS": "detect_leaks=0"},
    )
    assert (
        completed.returncode == 1 and "the kernel lacks a feature; use Linux 5.15" in completed.stderr.splitlines()[-1]
    )


def test_every_command_has_help_with_an_example(run_zoneproxy):
    listed = [line[2:].split("  ")[0] for line in run_zoneproxy("--help").stdout.splitlines() if line.startswith("  ")]
    assert "shift start" in listed
    for name in listed:
        completed = run_zoneproxy(*name.split(), "--help")
        assert completed.returncode == 0 and f"zoneproxy {name}" in completed.stdout.split("Example:")[1]
