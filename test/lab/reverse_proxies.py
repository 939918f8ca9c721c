"""Traefik, HAProxy and nginx in front of the servers of zonal_servers.py. Each listens on 127.0.0.1 at `port`."""

import pathlib

from .netns import Namespace
from .nginx import start_nginx
from .objects import Object
from .zonal_servers import DNS_ADDRESS, DNS_TTL, PORTS


def make_ingress(service_name: str) -> Object:
    backend = {"service": {"name": service_name, "port": {"number": PORTS["http"]}}}
    return {
        "apiVersion": "networking.k8s.io/v1",
        "kind": "Ingress",
        "metadata": {"name": service_name},
        "spec": {"rules": [{"http": {"paths": [{"path": "/", "pathType": "Prefix", "backend": backend}]}}]},
    }


def start_traefik(namespace: Namespace, port: int, kubeconfig: pathlib.Path) -> None:
    """Serves all Ingresses, with Traefik's default timeouts and its default 2 s between reconfigurations."""
    namespace.spawn(
        "env",
        f"KUBECONFIG={kubeconfig}",
        "traefik",
        "--global.checkNewVersion=false",
        "--global.sendAnonymousUsage=false",
        f"--entryPoints.web.address=127.0.0.1:{port}",
        "--providers.kubernetesIngress=true",
    )


def start_haproxy(namespace: Namespace, port: int, host: str) -> None:
    """Balances requests over the addresses of the DNS name `host`, without health checks."""
    config_path = namespace.directory / f"haproxy-{port}.cfg"
    config_path.write_text(
        f"""global
            maxconn 1000
            nbthread 1
        defaults
            mode http
            timeout connect 5s
            timeout client 60s
            timeout server 60s
        resolvers cluster
            nameserver dns {DNS_ADDRESS}:53
            timeout resolve {DNS_TTL}s
        listen web
            bind 127.0.0.1:{port}
            balance roundrobin
            server-template pod 6 {host}:{PORTS["http"]} resolvers cluster resolve-prefer ipv4 init-addr none\n"""
    )
    namespace.spawn("haproxy", "-db", "-f", config_path)


def start_pooling_nginx(namespace: Namespace, port: int, address: str) -> None:
    """Keeps its connections to `address` alive."""
    start_nginx(
        namespace,
        f"""upstream pool {{ server {address}:{PORTS["http"]}; keepalive 320; }}
        server {{ listen 127.0.0.1:{port}; location / {{
            proxy_pass http://pool; proxy_http_version 1.1; proxy_set_header Connection "";
        }} }}""",
    )


def start_resolving_nginx(namespace: Namespace, port: int, host: str) -> None:
    """Resolves `host` again after its TTL. Before version 1.27.3, nginx cannot pool connections to such a name."""
    start_nginx(
        namespace,
        f"""server {{ listen 127.0.0.1:{port}; resolver {DNS_ADDRESS} ipv6=off; location / {{
            set $upstream_host {host}; proxy_pass http://$upstream_host:{PORTS["http"]};
        }} }}""",
    )
