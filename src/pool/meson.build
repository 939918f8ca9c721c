sources += files(
  'batches.c',
  'blocker.c',
  'capacity.c',
  'eviction_plan.c',
  'forecast.c',
  'node_constraints.c',
  'obstacles.c',
  'placement.c',
  'pool_drain.c',
  'pool_writes.c',
  'resources.c',
  'surges.c',
)
