apiVersion: v1
kind: Service
metadata: {name: shardfit-datasplit}
spec:
  selector: {app.kubernetes.io/component: datasplit}
  ports: [{name: http, port: 8700, targetPort: http}]
---
apiVersion: v1
kind: Service
metadata: {name: shardfit-datasplits}
spec:
  clusterIP: None  # so that the name resolves to each pod's own address
  selector: {app.kubernetes.io/component: datasplit}
  ports: [{name: http, port: 8700, targetPort: http}]
---
apiVersion: apps/v1
kind: StatefulSet
metadata: {name: shardfit-datasplit}
spec:
  replicas: 1  # more of them share the files on shared storage
  serviceName: shardfit-datasplit
  selector:
    matchLabels: {app.kubernetes.io/component: datasplit}
  template:
    metadata:
      labels: {app.kubernetes.io/component: datasplit}
    spec:
      containers:
        - name: shardfit
          image: shardfit
          args: [datasplit, --host=0.0.0.0, --port=8700, --state=/state]
          resources:
            requests: {cpu: "1", memory: 2Gi}
            limits: {memory: 4Gi}
          volumeMounts: [{name: state, mountPath: /state}]
  volumeClaimTemplates:
    - metadata: {name: state}
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: {storage: 100Gi}
