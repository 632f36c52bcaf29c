apiVersion: v1
kind: Service
metadata:
  name: ibex-gateway
spec:
  # A replica keeps a turn's memories, and a conversation's counts, for itself.
  sessionAffinity: ClientIP
  ports:
    - name: http
      port: 80
      targetPort: http
  selector:
    app.kubernetes.io/name: ibex-context
