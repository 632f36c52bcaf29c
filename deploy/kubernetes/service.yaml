apiVersion: v1
kind: Service
metadata:
  name: ibex-context
spec:
  # Headless: a gRPC channel would stick to one pod behind a cluster IP, so clients balance.
  clusterIP: None
  ports:
    - name: grpc
      port: 9092
      targetPort: grpc
      appProtocol: grpc
    - name: metrics
      port: 9093
      targetPort: metrics
  selector:
    app.kubernetes.io/name: ibex-context
