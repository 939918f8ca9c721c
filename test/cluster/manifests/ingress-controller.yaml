# Traefik on the green pool, with its default timeouts. Its program is mounted, which saves importing 250 MiB.
apiVersion: v1
kind: ServiceAccount
metadata: {name: traefik}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: traefik}
rules:
  - apiGroups: ["", discovery.k8s.io, networking.k8s.io]
    resources: [configmaps, endpointslices, ingressclasses, ingresses, namespaces, nodes, secrets, services]
    verbs: [get, list, watch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: traefik}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: traefik}
subjects: [{kind: ServiceAccount, name: traefik, namespace: default}]
---
apiVersion: v1
kind: Pod
metadata: {name: traefik, labels: {app: traefik}}
spec:
  serviceAccountName: traefik
  nodeSelector: {pool: green}
  terminationGracePeriodSeconds: 1
  containers:
    - name: traefik
      image: localhost/pause:test
      command:
        - /traefik
        - --global.checkNewVersion=false
        - --global.sendAnonymousUsage=false
        - --entryPoints.web.address=:8000
        - --providers.kubernetesIngress=true
      ports: [{containerPort: 8000, hostPort: 8000}]
      resources:
        requests: {cpu: 100m}
      readinessProbe:
        tcpSocket: {port: 8000}
        periodSeconds: 1
      volumeMounts: [{name: program, mountPath: /traefik, readOnly: true}]
  volumes: [{name: program, hostPath: {path: /images/traefik, type: File}}]
