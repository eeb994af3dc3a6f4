apiVersion: apps/v1
kind: Deployment
metadata: {name: shardfit-worker}
spec:
  selector:
    matchLabels: {app.kubernetes.io/component: worker}
  template:
    metadata:
      labels: {app.kubernetes.io/component: worker}
    spec:
      containers:
        - name: shardfit
          image: shardfit
          # It advertises its pod's address by itself.
          args: [worker, --host=0.0.0.0, --port=8700, "--aggregator=http://shardfit-aggregator:8700", --scratch=/scratch]
          env:
            - {name: SHARDFIT_MEMORY_BYTES, value: "3000000000"}  # below the limit, since it sees the whole node's
            - name: SHARDFIT_THREADS
              valueFrom: {resourceFieldRef: {resource: requests.cpu}}
          resources:
            requests: {cpu: "1", memory: 4Gi}
            limits: {memory: 4Gi}
          volumeMounts: [{name: scratch, mountPath: /scratch}]
      volumes:
        - {name: scratch, emptyDir: {}}
