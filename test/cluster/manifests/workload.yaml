# The application: one Pod in each zone. It listens 2 s after its start, so only its probes keep
# connections away until then. As PID 1 it ignores SIGTERM, and serves until the grace period ends.
apiVersion: apps/v1
kind: Deployment
metadata: {name: web}
spec:
  replicas: 3
  strategy:
    rollingUpdate: {maxSurge: 3, maxUnavailable: 0}
  selector:
    matchLabels: {app: web}
  template:
    metadata:
      labels: {app: web}
    spec:
      terminationGracePeriodSeconds: 6
      affinity:
        podAntiAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            - topologyKey: topology.kubernetes.io/zone
              labelSelector:
                matchLabels: {app: web}
              matchLabelKeys: [pod-template-hash]
      containers:
        - name: web
          image: localhost/backend:test
          command: [sh, -c, "sleep 2; exec python3 -SI /backend.py 8080"]
          resources:
            requests: {cpu: 100m}
          startupProbe:
            httpGet: {port: 8080}
            periodSeconds: 1
            failureThreshold: 120
          readinessProbe:
            httpGet: {port: 8080}
            periodSeconds: 1
            timeoutSeconds: 3
---
apiVersion: v1
kind: Service
metadata: {name: web}
spec:
  type: NodePort
  ipFamilyPolicy: RequireDualStack
  selector: {app: web}
  ports: [{port: 80, targetPort: 8080, nodePort: 30080}]
---
# Load is sent from these Pods' network namespaces. They also serve the hostPort and the hairpin Service.
apiVersion: apps/v1
kind: DaemonSet
metadata: {name: client}
spec:
  selector:
    matchLabels: {app: client}
  template:
    metadata:
      labels: {app: client}
    spec:
      terminationGracePeriodSeconds: 1
      containers:
        - name: client
          image: localhost/backend:test
          command: [python3, -SI, /backend.py, "8080"]
          ports: [{containerPort: 8080, hostPort: 8081}]
          resources:
            requests: {cpu: 100m}
          startupProbe:
            httpGet: {port: 8080}
            periodSeconds: 1
            failureThreshold: 120
---
# For each client Pod, the only endpoint of this Service is the Pod itself.
apiVersion: v1
kind: Service
metadata: {name: hairpin}
spec:
  ipFamilyPolicy: RequireDualStack
  internalTrafficPolicy: Local
  selector: {app: client}
  ports: [{port: 80, targetPort: 8080}]
