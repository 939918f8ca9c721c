sources += files(
  'decay.c',
  'detector.c',
  'hold_down.c',
  'monitor.c',
  'peer.c',
  'peer_health.c',
  'probe_results.c',
  'prober.c',
  'schedule.c',
  'traffic.c',
  'zone_health.c',
)
