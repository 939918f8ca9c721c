# nginx, which answers with the names of its Pod and node. It listens 3 s after its start, and on SIGTERM it
# closes all connections and exits at once. On the node `refusing_node` only its readiness port is reachable.
apiVersion: apps/v1
kind: Deployment
metadata: {name: "${name}", labels: {suite: pools}}
spec:
  selector:
    matchLabels: {app: "${name}"}
  template:
    metadata:
      labels: {app: "${name}", suite: pools}
    spec:
      automountServiceAccountToken: false
      securityContext: {runAsUser: 65534}
      # Spreads the Pods evenly over the nodes that are not cordoned.
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: DoNotSchedule
          nodeTaintsPolicy: Honor
          labelSelector:
            matchLabels: {app: "${name}"}
      containers:
        - name: nginx
          image: localhost/nginx:test
          env:
            - name: NODE_NAME
              valueFrom: {fieldRef: {fieldPath: spec.nodeName}}
          command:
            - sh
            - -ec
            - |
              trap exit TERM
              address=0.0.0.0
              test "$$NODE_NAME" != "${refusing_node}" || address=127.0.0.1
              echo "daemon off; pid nginx.pid; events {}
                http {
                  access_log off; client_body_temp_path .; proxy_temp_path .;
                  fastcgi_temp_path .; uwsgi_temp_path .; scgi_temp_path .;
                  server { listen $$address:8080; listen 8081; return 200 '\$$hostname $$NODE_NAME'; }
                }" >/dev/shm/nginx.conf
              sleep 3
              exec nginx -p /dev/shm -c nginx.conf -e stderr
          resources:
            requests: {cpu: 50m}
          readinessProbe:
            httpGet: {port: 8081}
            periodSeconds: 1
            timeoutSeconds: 5
---
apiVersion: v1
kind: Service
metadata: {name: "${name}", labels: {suite: pools}}
spec:
  selector: {app: "${name}"}
  ports: [{port: 80, targetPort: 8080}]
---
apiVersion: networking.k8s.io/v1
kind: Ingress
metadata: {name: "${name}", labels: {suite: pools}}
spec:
  rules:
    - host: "${name}"
      http:
        paths:
          - path: /
            pathType: Prefix
            backend: {service: {name: "${name}", port: {number: 80}}}
