scdoc = find_program('scdoc', required: false)
if scdoc.found()
  foreach page, section : {'zoneproxy': '8', 'kubectl-zoneshift': '1'}
    custom_target(
      input: '@0@.@1@.scd'.format(page, section),
      output: '@0@.@1@'.format(page, section),
      command: scdoc,
      feed: true,
      capture: true,
      install: true,
      install_dir: get_option('mandir') / 'man' + section,
    )
  endforeach
endif
