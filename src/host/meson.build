sources += files(
  'directory_owner.c',
  'instance_lock.c',
  'privilege.c',
)
