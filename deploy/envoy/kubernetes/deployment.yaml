apiVersion: apps/v1
kind: Deployment
metadata:
  name: ibex-context
spec:
  template:
    spec:
      # Envoy drains for two minutes, and the server stays up for as long.
      terminationGracePeriodSeconds: 140
      hostAliases:
        - { ip: 127.0.0.1, hostnames: [context] } # the name that envoy.yaml calls
      volumes:
        - { name: envoy, configMap: { name: ibex-context-envoy } }
        - { name: routes, configMap: { name: ibex-context-routes } }
      containers:
        - name: context
          env:
            - { name: IBEX_CONTEXT_ROUTES_FILE, value: /etc/ibex-context/routes.toml }
            - { name: IBEX_CONTEXT_DRAIN_SECONDS, value: "125" }
            - name: JOURNAL_PASSWORD
              valueFrom:
                secretKeyRef: { name: ibex-journal, key: password }
            - { name: IBEX_CONTEXT_JOURNAL_URL, value: "redis://:$(JOURNAL_PASSWORD)@ibex-journal:6379" }
          volumeMounts:
            - { name: routes, mountPath: /etc/ibex-context } # a subPath would never be updated
          resources:
            requests: { cpu: 250m, memory: 512Mi }
        - name: envoy
          image: envoyproxy/envoy:v1.40-latest
          command: # Envoy sends the first of the tokens, without the white space around it
            - sh
            - -c
            - >-
              set -f; set -- ${IBEX_CONTEXT_GRPC_SERVICE_TOKEN%%,*}; IBEX_CONTEXT_GRPC_SERVICE_TOKEN="$*"
              exec envoy --config-path /etc/envoy/envoy.yaml --disable-hot-restart --concurrency 2
              --config-yaml 'admin: {address: {socket_address: {address: 127.0.0.1, port_value: 9901}}}'
          ports:
            - { name: http, containerPort: 10000 }
          env:
            - name: IBEX_CONTEXT_GRPC_SERVICE_TOKEN
              valueFrom:
                secretKeyRef: { name: ibex-context, key: service-token }
          volumeMounts:
            - { name: envoy, mountPath: /etc/envoy }
          resources:
            requests: { cpu: 100m, memory: 128Mi }
            limits: { memory: 1Gi } # it holds each body twice while that is prepared
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: { drop: [ALL] }
          readinessProbe:
            tcpSocket: { port: http }
            periodSeconds: 2
          lifecycle:
            preStop:
              exec: # from then on, each answer closes its connection
                command:
                  - bash
                  - -c
                  - >-
                    exec 3<>/dev/tcp/127.0.0.1/9901;
                    printf 'POST /healthcheck/fail HTTP/1.1\r\nHost: admin\r\nConnection: close\r\n\r\n' >&3;
                    cat <&3; sleep 120
