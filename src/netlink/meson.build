sources += files(
  'async_dump.c',
  'conntrack.c',
  'conntrack_edit.c',
  'conntrack_queries.c',
  'conntrack_stats.c',
  'conntrack_sysctls.c',
  'netlink.c',
  'rtnetlink.c',
  'subscription.c',
)
