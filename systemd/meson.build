# ExecStart names no directory: systemd looks in /usr/local/bin and /usr/bin.
install_data(
  'zoneproxy.service',
  'zoneproxy-controller.service',
  install_dir: 'lib/systemd/system',
)

data = get_option('datadir')
install_data('zoneproxy.sysusers', rename: 'zoneproxy.conf', install_dir: 'lib/sysusers.d')
install_data('config.yaml', install_dir: data / 'zoneproxy')
meson.add_install_script('install-config', meson.current_source_dir() / 'config.yaml')
install_data(
  'completion/zoneproxy.bash',
  rename: 'zoneproxy',
  install_dir: data / 'bash-completion/completions',
)
install_data('completion/_zoneproxy', install_dir: data / 'zsh/site-functions')
