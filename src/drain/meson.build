sources += files(
  'connection_io.c',
  'direct_clients.c',
  'drain_queue.c',
  'drainer.c',
  'flow_coverage.c',
  'marked_endpoints.c',
  'pool.c',
  'pool_set.c',
  'rebalancer.c',
  'schedule.c',
)
