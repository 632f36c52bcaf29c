apiVersion: apps/v1
kind: Deployment
metadata:
  name: ibex-context
spec:
  # The autoscaler owns the number of replicas.
  # Clients learn of a new pod when they next resolve the Service, which gRPC does at most every
  # 30 s. A faster rollout could replace every pod that a client knows.
  minReadySeconds: 35
  strategy:
    rollingUpdate:
      maxUnavailable: 0
      maxSurge: 1
  template:
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      terminationGracePeriodSeconds: 30
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        seccompProfile:
          type: RuntimeDefault
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              app.kubernetes.io/name: ibex-context
      containers:
        - name: context
          image: ibex-context
          ports:
            - name: grpc
              containerPort: 9092
            - name: metrics
              containerPort: 9093
          env:
            - name: IBEX_CONTEXT_WORKERS
              value: "2"
            - name: IBEX_CONTEXT_DRAIN_SECONDS
              value: "5"
            - name: IBEX_CONTEXT_METRICS_ADDR
              value: 0.0.0.0:9093
            - name: IBEX_CONTEXT_GRPC_SERVICE_TOKEN
              valueFrom:
                secretKeyRef:
                  name: ibex-context
                  key: service-token
          resources:
            # One core for each worker. No CPU limit: being throttled breaks deadlines.
            requests:
              cpu: "2"
              memory: 768Mi
            limits:
              memory: 1536Mi
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
          startupProbe:
            grpc:
              port: 9092
            periodSeconds: 1
            failureThreshold: 60
          readinessProbe:
            grpc:
              port: 9092
            periodSeconds: 2
            failureThreshold: 2
          livenessProbe:
            grpc:
              port: 9092
            periodSeconds: 10
            timeoutSeconds: 5
