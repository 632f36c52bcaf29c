apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: ibex-context
spec:
  maxUnavailable: 1
  selector:
    matchLabels:
      app.kubernetes.io/name: ibex-context
