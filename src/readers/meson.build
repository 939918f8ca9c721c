sources += files(
  'backend_index.c',
  'reader_groups.c',
  'slice_readers.c',
)
