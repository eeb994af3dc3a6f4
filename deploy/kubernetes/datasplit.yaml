apiVersion: v1
kind: Service
metadata: {name: shardfit-datasplit}
spec:
  publishNotReadyAddresses: true  # so that data sets can be read and deleted while its disk is full
  selector: {app.kubernetes.io/component: datasplit}
  ports: [{name: http, port: 8700, targetPort: http}]
---
apiVersion: v1
kind: Service
metadata: {name: shardfit-datasplits}
spec:
  clusterIP: None  # so that the name resolves to each pod's own address
  publishNotReadyAddresses: true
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
          env:  # together they leave two fifths of the volume for stored uploads and scores
            - {name: SHARDFIT_MAX_CACHE_BYTES, value: "42949672960"}  # 40 GiB
            - {name: SHARDFIT_MAX_UPLOAD_BYTES, value: "21474836480"}  # 20 GiB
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
