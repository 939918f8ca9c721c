sources += files(
  'backends.c',
  'claims.c',
  'impact.c',
  'route.c',
  'router.c',
  'shifts.c',
)
