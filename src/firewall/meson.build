sources += files(
  'firewall.c',
  'firewall_rules.c',
  'foreign_rules.c',
)
