# The settings of zoneproxy.service. This is kube-proxy's format, so its file can be used as it is.
# The agent follows changes. `zoneproxy check` tries them out, and zoneproxy(8) has more.
apiVersion: kubeproxy.config.k8s.io/v1alpha1
kind: KubeProxyConfiguration
mode: nftables

clientConnection:
  # The agent waits for this file. The group zoneproxy must be able to read it.
  kubeconfig: /etc/zoneproxy/kubeconfig

# The Pods' range, or one for each family: 10.244.0.0/16,fd00:10:244::/56
clusterCIDR: ""

# The Node's name, if it is not the host name.
#hostnameOverride: worker-1

# Where NodePorts answer: the Node's own addresses, or a list of CIDRs.
#nodePortAddresses: [primary]

#healthzBindAddress: 0.0.0.0:10256
#metricsBindAddress: 127.0.0.1:10249

#zoneproxy:
#  detectDeadNodes: true
#  probe:
#    port: 10250
#    periodSeconds: 1
#    timeoutSeconds: 0.3
#    failureThreshold: 3
#    successThreshold: 3
#    holdDownSeconds: 10
