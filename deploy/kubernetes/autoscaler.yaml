apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata:
  name: ibex-context
spec:
  scaleTargetRef:
    apiVersion: apps/v1
    kind: Deployment
    name: ibex-context
  minReplicas: 2
  maxReplicas: 10
  metrics:
    - type: Resource
      resource:
        name: cpu
        target:
          type: Utilization
          # Low enough for one of two replicas to carry both loads.
          averageUtilization: 50
