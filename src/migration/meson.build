sources += files(
  'kube_proxy_detection.c',
  'legacy_iptables.c',
  'takeover.c',
  'takeover_monitor.c',
)
