sources += files(
  'agent_reports.c',
  'observations.c',
  'outage_comment.c',
  'outage_monitor.c',
  'outage_policy.c',
  'poll_schedule.c',
  'reachability.c',
  'report_poller.c',
)
