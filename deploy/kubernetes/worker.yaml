apiVersion: apps/v1
kind: Deployment
metadata:
  name: neurond-worker
spec:
  selector:
    matchLabels: {app.kubernetes.io/component: worker}
  template:
    metadata:
      labels: {app.kubernetes.io/component: worker}
    spec:
      containers:
        - name: neurond
          args: [serve, --role, worker]
          # The limits set how many threads it starts, and how much memory it gives to jobs.
          resources:
            requests: {cpu: "4", memory: 4Gi}
            limits: {cpu: "4", memory: 4Gi}
---
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata:
  name: neurond-worker
spec:
  scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: neurond-worker}
  minReplicas: 1
  maxReplicas: 10
  metrics:
    # One worker for as many runs as it has cores.
    - type: External
      external:
        metric: {name: neurond_queue_depth}
        target: {type: AverageValue, averageValue: "4"}
