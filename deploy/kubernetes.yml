# Three hosts that form one fleet on the Postgres of state-store. Put in your own image and plugin, and make the secret first:
#   kubectl create secret generic wasm-iterate --from-literal=admin-token=… --from-literal=database-url=…
apiVersion: v1
kind: ConfigMap
metadata: { name: wasm-iterate }
data:
  loops.toml: |
    listen = "0.0.0.0:9464"
    log-format = "json"
    watch = true
    graceful-shutdown-timeout = "25s"
    state-store = { file = "/run/secrets/wasm-iterate/database-url" }

    [loops.expire-sessions]
    plugin = "oci://registry.example.com/loops/sql-job:stable"
    postgres = { file = "/run/secrets/wasm-iterate/database-url" }
    concurrency = 4
    limit = 6
    db-time-budget = "30s"
    env = { SQL = "delete from sessions where id in (select id from sessions where expired limit 500 for update skip locked)" }
---
apiVersion: apps/v1
kind: Deployment
metadata: { name: wasm-iterate }
spec:
  replicas: 3
  selector: { matchLabels: { app: wasm-iterate } }
  template:
    metadata: { labels: { app: wasm-iterate } }
    spec:
      # Longer than graceful-shutdown-timeout and the two seconds of cleaning up that may follow it.
      terminationGracePeriodSeconds: 35
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext: { runAsNonRoot: true, seccompProfile: { type: RuntimeDefault } }
      containers:
        - name: host
          image: registry.example.com/wasm-iterate:0.1.0
          ports: [{ name: admin, containerPort: 9464 }]
          env:
            - name: WASM_ITERATE_ADMIN_TOKEN
              valueFrom: { secretKeyRef: { name: wasm-iterate, key: admin-token } }
          livenessProbe: { httpGet: { path: /healthz, port: admin }, periodSeconds: 10, failureThreshold: 3 }
          readinessProbe: { httpGet: { path: /readyz, port: admin }, periodSeconds: 5 }
          resources:
            requests: { cpu: 100m, memory: 128Mi }
            # Room for each lane's max-memory, and for compiling.
            limits: { memory: 2Gi }
          securityContext: { readOnlyRootFilesystem: true, allowPrivilegeEscalation: false, capabilities: { drop: [ALL] } }
          volumeMounts:
            - { name: config, mountPath: /etc/wasm-iterate, readOnly: true }
            - { name: secrets, mountPath: /run/secrets/wasm-iterate, readOnly: true }
            - { name: cache, mountPath: /var/cache/wasm-iterate }
            - { name: data, mountPath: /var/lib/wasm-iterate }
      volumes:
        - { name: config, configMap: { name: wasm-iterate } }
        - { name: secrets, secret: { secretName: wasm-iterate } }
        - { name: cache, emptyDir: {} }
        - { name: data, emptyDir: {} }
