apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: fedforget-server
spec:
  serviceName: fedforget-server
  replicas: 1 # a kit and its state belong to one process
  podManagementPolicy: Parallel # or an unready pod is never replaced by a corrected one
  selector:
    matchLabels: {app.kubernetes.io/name: fedforget-server}
  template:
    metadata:
      labels: {app.kubernetes.io/name: fedforget-server}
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
        - name: server
          image: fedforget-server:0.3.0
          args: [--config, /settings/settings.toml]
          ports:
            - {name: fleet, containerPort: 9092}
            - {name: requests, containerPort: 50551}
            - {name: console, containerPort: 50552}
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
            - {name: settings, mountPath: /settings, readOnly: true}
            - {name: state, mountPath: /state}
            - {name: cache, mountPath: /cache}
            - {name: tmp, mountPath: /tmp}
      volumes:
        - name: kit
          secret: {secretName: fedforget-server-kit, defaultMode: 0440}
        - name: settings
          configMap: {name: fedforget-settings}
        - {name: cache, emptyDir: {}} # for the first start; the state keeps the base model
        - {name: tmp, emptyDir: {}}
  volumeClaimTemplates:
    - metadata: {name: state}
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: {storage: 10Gi}
