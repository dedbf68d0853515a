apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: fedforget-client
spec:
  serviceName: fedforget-client
  replicas: 1 # a kit and its state belong to one process
  podManagementPolicy: Parallel # or an unready pod is never replaced by a corrected one
  selector:
    matchLabels: {app.kubernetes.io/name: fedforget-client}
  template:
    metadata:
      labels: {app.kubernetes.io/name: fedforget-client}
    spec:
      automountServiceAccountToken: false
      shareProcessNamespace: true # so that ended processes are reaped
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        fsGroup: 10001
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: client
          image: fedforget-client:0.3.0
          args: [trust-server=false] # and any other settings of this site
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          resources:
            requests: {cpu: "1", memory: 2Gi}
          startupProbe:
            exec: {command: [fedforget, health, --state, /state, --alive]}
            timeoutSeconds: 15
            periodSeconds: 5
            failureThreshold: 60
          livenessProbe:
            exec: {command: [fedforget, health, --state, /state, --alive]}
            timeoutSeconds: 15
            periodSeconds: 60
          readinessProbe:
            exec: {command: [fedforget, health, --state, /state]}
            timeoutSeconds: 15
            periodSeconds: 15
          volumeMounts:
            - {name: kit, mountPath: /kit, readOnly: true}
            - {name: data, mountPath: /data, readOnly: true}
            - {name: state, mountPath: /state}
            - {name: cache, mountPath: /cache}
            - {name: tmp, mountPath: /tmp}
      volumes:
        - name: kit
          secret: {secretName: fedforget-client-kit, defaultMode: 0440}
        - name: data
          persistentVolumeClaim: {claimName: fedforget-data, readOnly: true}
        - {name: cache, emptyDir: {}} # for the first start; the state keeps the base model
        - {name: tmp, emptyDir: {}}
  volumeClaimTemplates:
    - metadata: {name: state}
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: {storage: 50Gi}
