# Lets agents use their kubelet's credentials. Every kubelet can then read all Nodes and slices.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: zoneproxy-kubelets
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: zoneproxy}
subjects:
  - {kind: Group, name: "system:nodes", apiGroup: rbac.authorization.k8s.io}
