sources += files(
  'local_shifts.c',
  'manifest_store.c',
  'manifests.c',
)
