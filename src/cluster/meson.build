sources += files(
  'cluster.c',
  'ejections.c',
  'frontend.c',
  'health.c',
  'objects.c',
  'schedulable.c',
  'shared_values.c',
  'store.c',
)
