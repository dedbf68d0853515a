# Add after client.yaml, with another -f, on a host with the NVIDIA Container Toolkit.
services:
  client:
    image: fedforget-client-cuda:0.3.0
    build:
      target: client-cuda
      args: [EXTRAS, TORCH_CUDA] # from the environment, if they are set; see docker/Dockerfile
    deploy:
      resources:
        reservations:
          devices:
            - {driver: nvidia, count: 1, capabilities: [gpu]}
  host:
    image: fedforget-client-cuda:0.3.0
