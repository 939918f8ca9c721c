sources += files(
  'agent_poller.c',
  'arc.c',
  'arc_mirror.c',
  'arc_reply.c',
  'aws_credentials.c',
  'aws_signature.c',
  'controller.c',
  'cordons.c',
  'lease.c',
  'selections.c',
  'shift_status.c',
)
