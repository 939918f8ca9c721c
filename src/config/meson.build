sources += files(
  'config.c',
  'feature_gates.c',
  'flags.c',
  'notices.c',
  'resolve.c',
  'settings.c',
)
