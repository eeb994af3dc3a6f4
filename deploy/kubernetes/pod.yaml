# What the three services' pods share.
apiVersion: apps/v1
kind: Deployment
metadata: {name: any}
spec:
  template:
    spec:
      enableServiceLinks: false  # or Kubernetes would set SHARDFIT_ variables of its own
      automountServiceAccountToken: false
      terminationGracePeriodSeconds: 30  # on SIGTERM a worker hands its shards over at once
      securityContext: {runAsNonRoot: true, runAsUser: 10001, fsGroup: 10001, seccompProfile: {type: RuntimeDefault}}
      containers:
        - name: shardfit
          envFrom: [{secretRef: {name: shardfit}}]
          # For the kernels of a CPU of another type than the one that built the image.
          env: [{name: XDG_CACHE_HOME, value: /tmp/cache}]
          volumeMounts: [{name: tmp, mountPath: /tmp}]
          ports: [{name: http, containerPort: 8700}]
          securityContext: {allowPrivilegeEscalation: false, readOnlyRootFilesystem: true, capabilities: {drop: [ALL]}}
          startupProbe: {httpGet: {path: /healthz, port: http}, periodSeconds: 2, failureThreshold: 150}
          readinessProbe: {httpGet: {path: /readyz, port: http}, periodSeconds: 5, timeoutSeconds: 5}
          livenessProbe: {httpGet: {path: /healthz, port: http}, periodSeconds: 10, timeoutSeconds: 10, failureThreshold: 6}
      volumes: [{name: tmp, emptyDir: {}}]
