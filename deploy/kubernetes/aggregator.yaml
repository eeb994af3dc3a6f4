apiVersion: v1
kind: Service
metadata: {name: shardfit-aggregator}
spec:
  publishNotReadyAddresses: true  # workers join through it, and predictions go on while it cannot take jobs
  selector: {app.kubernetes.io/component: aggregator}
  ports: [{name: http, port: 8700, targetPort: http}]
---
apiVersion: apps/v1
kind: StatefulSet
metadata: {name: shardfit-aggregator}
spec:
  replicas: 1  # its state folder serves one process
  serviceName: shardfit-aggregator
  selector:
    matchLabels: {app.kubernetes.io/component: aggregator}
  template:
    metadata:
      labels: {app.kubernetes.io/component: aggregator}
    spec:
      containers:
        - name: shardfit
          image: shardfit
          args: [aggregator, --host=0.0.0.0, --port=8700, --state=/state, "--datasplit=dns+http://shardfit-datasplits:8700"]
          resources:
            requests: {cpu: "1", memory: 2Gi}
            limits: {memory: 8Gi}
          volumeMounts: [{name: state, mountPath: /state}]
  volumeClaimTemplates:
    - metadata: {name: state}
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: {storage: 20Gi}
