# The journal that the replicas share. It saves nothing: calls go on without it while it restarts.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: ibex-journal
spec:
  strategy: { type: Recreate } # with two at once, Forget would reach only one
  selector:
    matchLabels: { app.kubernetes.io/name: ibex-journal }
  template:
    metadata:
      labels: { app.kubernetes.io/name: ibex-journal }
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 999
        seccompProfile: { type: RuntimeDefault }
      containers:
        - name: valkey
          image: valkey/valkey:9-alpine
          command: [valkey-server]
          args: [--requirepass, $(JOURNAL_PASSWORD), --save, "", --maxmemory, 256mb, --maxmemory-policy, allkeys-lru]
          env:
            - name: JOURNAL_PASSWORD
              valueFrom:
                secretKeyRef: { name: ibex-journal, key: password }
          ports:
            - { name: valkey, containerPort: 6379 }
          resources:
            requests: { cpu: 50m, memory: 384Mi }
            limits: { memory: 384Mi }
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: { drop: [ALL] }
          readinessProbe:
            tcpSocket: { port: valkey }
---
apiVersion: v1
kind: Service
metadata:
  name: ibex-journal
spec:
  ports:
    - { name: valkey, port: 6379, targetPort: valkey }
  selector:
    app.kubernetes.io/name: ibex-journal
