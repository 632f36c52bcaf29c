apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata:
  name: ibex-context
spec:
  maxReplicas: 4
  metrics:
    - type: Resource
      resource:
        name: cpu
        target:
          type: Utilization
          averageUtilization: 100 # of requests that are well under what a replica can use
