sources += files(
  'backends.c',
  'feed.c',
  'fields.c',
  'kinds.c',
  'message.c',
  'node.c',
  'object_table.c',
  'service.c',
  'shift.c',
  'sink.c',
  'slice.c',
)
