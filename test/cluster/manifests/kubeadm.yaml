# `kubeadm init` and `kubeadm join` each read the documents that apply to them.
apiVersion: kubeadm.k8s.io/v1beta4
kind: InitConfiguration
bootstrapTokens: [{token: "${token}", ttl: 0s}]
localAPIEndpoint: {advertiseAddress: "${server_address}"}
skipPhases: [preflight, addon/coredns, addon/kube-proxy]
nodeRegistration: ${node_registration}
---
apiVersion: kubeadm.k8s.io/v1beta4
kind: JoinConfiguration
discovery:
  bootstrapToken: {apiServerEndpoint: "${server_address}:6443", token: "${token}", unsafeSkipCAVerification: true}
nodeRegistration: ${node_registration}
---
apiVersion: kubeadm.k8s.io/v1beta4
kind: ClusterConfiguration
kubernetesVersion: ${version}
imageRepository: localhost
encryptionAlgorithm: ECDSA-P256
etcd:
  external: {endpoints: ["${etcd_url}"]}
networking: {podSubnet: "${pod_cidrs}", serviceSubnet: "${service_cidrs}"}
apiServer:
  # For deploy/slice-policy.yaml.
  extraArgs:
    - {name: feature-gates, value: MutatingAdmissionPolicy=true}
    - {name: runtime-config, value: "${admission_api_version}=true"}
controllerManager:
  extraArgs:
    # The Pod routes are static, so the harness assigns the ranges.
    - {name: allocate-node-cidrs, value: "false"}
    - {name: leader-elect, value: "false"}
scheduler:
  extraArgs: [{name: leader-elect, value: "false"}]
---
apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
cgroupDriver: cgroupfs
featureGates: {KubeletInUserNamespace: true}
failSwapOn: false
oomScoreAdj: 0
maxOpenFiles: 20000
localStorageCapacityIsolation: false
imageGCHighThresholdPercent: 100
evictionHard: {memory.available: "0%"}
---
apiVersion: kubeproxy.config.k8s.io/v1alpha1
kind: KubeProxyConfiguration
mode: "${proxy_mode}"
# nf_conntrack_max belongs to the whole machine.
conntrack: {maxPerCore: 0}
