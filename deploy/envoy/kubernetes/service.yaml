apiVersion: v1
kind: Service
metadata:
  name: ibex-gateway
spec:
  ports:
    - name: http
      port: 80
      targetPort: http
  selector:
    app.kubernetes.io/name: ibex-context
