sources += files(
  'budgets.c',
  'labels.c',
  'pods.c',
  'replicas.c',
  'workloads.c',
)
