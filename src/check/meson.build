sources += files(
  'bridge_netfilter.c',
  'diagnose_cluster.c',
  'diagnose_firewall.c',
  'diagnose_host.c',
  'finding.c',
)
