# Add after client.yaml, with another -f, on a host with the NVIDIA Container Toolkit.
services:
  client:
    image: fedforget-client-cuda:0.1.0
    build: {target: client-cuda}
    deploy:
      resources:
        reservations:
          devices:
            - {driver: nvidia, count: 1, capabilities: [gpu]}
