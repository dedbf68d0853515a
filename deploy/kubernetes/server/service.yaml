apiVersion: v1
kind: Service
metadata:
  name: fedforget-server
spec:
  type: LoadBalancer # it must pass TCP through: TLS ends in the pod
  publishNotReadyAddresses: true # so that `fedforget status` can say why the one pod is not ready
  selector: {app.kubernetes.io/name: fedforget-server}
  ports:
    - {name: fleet, port: 9092, targetPort: fleet}
    - {name: requests, port: 50551, targetPort: requests}
    - {name: console, port: 50552, targetPort: console}
