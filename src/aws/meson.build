sources += files(
  'chain.c',
  'credentials.c',
  'endpoint.c',
  'keys.c',
  'profile.c',
  'requests.c',
  'signature.c',
)
