# For `kubeadm init --config` and `kubeadm join --config`. Use the parts that apply.
apiVersion: kubeadm.k8s.io/v1beta4
kind: InitConfiguration
skipPhases: [addon/kube-proxy]
nodeRegistration:
  kubeletExtraArgs:
    - {name: node-labels, value: topology.kubernetes.io/zone=zone-a}
---
apiVersion: kubeadm.k8s.io/v1beta4
kind: ClusterConfiguration
kubernetesVersion: v1.34.3
# Keeps `kubeadm upgrade` from bringing kube-proxy back.
proxy: {disabled: true}
networking: {podSubnet: 10.244.0.0/16}
---
apiVersion: kubeadm.k8s.io/v1beta4
kind: JoinConfiguration
discovery:
  file: {kubeConfigPath: "https://example.com/cluster-info.yaml"}
nodeRegistration:
  kubeletExtraArgs:
    - {name: node-labels, value: topology.kubernetes.io/zone=zone-a}
