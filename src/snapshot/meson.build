sources += files(
  'records.c',
  'snapshot.c',
)
