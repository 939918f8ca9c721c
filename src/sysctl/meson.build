sources += files(
  'sysctl.c',
)
