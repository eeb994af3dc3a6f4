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
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector: {matchLabels: {app.kubernetes.io/component: worker}}
      containers:
        - name: shardfit
          image: shardfit
          # It advertises its pod's address by itself.
          args: [worker, --host=0.0.0.0, --port=8700, "--aggregator=http://shardfit-aggregator:8700", --scratch=/scratch]
          resources:  # it takes its threads and its memory budget from the limits: raise them to fill a node
            requests: {cpu: "2", memory: 4Gi}
            limits: {cpu: "2", memory: 4Gi}
          volumeMounts: [{name: scratch, mountPath: /scratch}]
      volumes:
        - {name: scratch, emptyDir: {}}
