# The parts to merge into a Cluster API cluster of Bring Your Own Host machines. The hosts have the
# package installed, and the cluster has crd.yaml, rbac.yaml and kubelet-binding.yaml.
apiVersion: controlplane.cluster.x-k8s.io/v1beta1
kind: KubeadmControlPlane
metadata:
  name: example-control-plane
  annotations:
    # This only stops later updates of kube-proxy. skipPhases stops its installation.
    controlplane.cluster.x-k8s.io/skip-kube-proxy: ""
spec:
  kubeadmConfigSpec:
    initConfiguration:
      skipPhases: [addon/kube-proxy]
    postKubeadmCommands:
      - /usr/share/zoneproxy/deploy/hosts/join 10.244.0.0/16
---
# One of these, with its MachineDeployment and a selector for its ByoHosts, for each zone.
apiVersion: bootstrap.cluster.x-k8s.io/v1beta1
kind: KubeadmConfigTemplate
metadata:
  name: example-zone-a
spec:
  template:
    spec:
      joinConfiguration:
        nodeRegistration:
          kubeletExtraArgs:
            node-labels: topology.kubernetes.io/zone=zone-a
      postKubeadmCommands:
        - /usr/share/zoneproxy/deploy/hosts/join 10.244.0.0/16
