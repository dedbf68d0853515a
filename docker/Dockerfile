# Build from the repository's root, with --target server, client or client-cuda.
# The first two are for amd64 and arm64. CUDA's libraries come with PyTorch's wheel, so the third
# needs only the host's driver. The pinned wheel is built for CUDA 13.0: driver R580 or later, and
# compute capability 7.5 or higher. TORCH and TORCH_CUDA are pip's arguments, to choose another.
# EXTRAS are those of pyproject.toml, by commas.
ARG BASE=python:3.11.13-slim-bookworm
ARG EXTRAS=timm,dicom

FROM ${BASE} AS wheels
RUN apt-get update && apt-get install --yes --no-install-recommends binutils
RUN python3 -m venv /opt/fedforget
ENV PATH=/opt/fedforget/bin:$PATH PIP_NO_CACHE_DIR=1 PIP_DISABLE_PIP_VERSION_CHECK=1
WORKDIR /source
COPY constraints.txt ./

# PyTorch's own index lacks the pinned versions of its dependencies, so those come later, from PyPI.
FROM wheels AS torch-cpu
ARG TORCH="--index-url https://download.pytorch.org/whl/cpu --constraint constraints.txt torch torchvision"
RUN pip install --no-deps ${TORCH}

FROM wheels AS torch-cuda
ARG TORCH_CUDA="--constraint constraints.txt torch torchvision"
RUN pip install --no-deps ${TORCH_CUDA}

FROM torch-cpu AS for-server
ARG EXTRAS
COPY pyproject.toml docker/requirements.py docker/install.sh ./
RUN sh install.sh server "${EXTRAS}"

FROM torch-cpu AS for-client
ARG EXTRAS
COPY pyproject.toml docker/requirements.py docker/install.sh ./
RUN sh install.sh client "${EXTRAS}"

FROM torch-cuda AS for-client-cuda
ARG EXTRAS
COPY pyproject.toml docker/requirements.py docker/install.sh ./
RUN sh install.sh client "${EXTRAS}"

FROM wheels AS app
COPY . ./
RUN pip install --no-deps --prefix /app .

FROM ${BASE} AS common
RUN useradd --uid 10001 --user-group --no-create-home --home-dir /cache fedforget \
    && install -d -m 700 -o fedforget -g fedforget /state /cache /models
ENV PATH=/opt/fedforget/bin:$PATH XDG_CACHE_HOME=/cache PYTHONUNBUFFERED=1
USER 10001:10001
VOLUME ["/state", "/cache"]
HEALTHCHECK --interval=30s --timeout=15s --start-period=120s \
    CMD ["fedforget", "health", "--state", "/state"]

FROM common AS server
COPY --from=for-server /opt/fedforget /opt/fedforget
COPY --from=app /app /opt/fedforget
EXPOSE 9092 50551 50552
ENTRYPOINT ["fedforget", "start", "/kit", "state=/state"]

FROM common AS client
COPY --from=for-client /opt/fedforget /opt/fedforget
COPY --from=app /app /opt/fedforget
ENTRYPOINT ["fedforget", "start", "/kit", "state=/state", "data=/data"]

FROM common AS client-cuda
COPY --from=for-client-cuda /opt/fedforget /opt/fedforget
COPY --from=app /app /opt/fedforget
ENV NVIDIA_VISIBLE_DEVICES=all NVIDIA_DRIVER_CAPABILITIES=compute,utility
# PyTorch would compile some kernels with Triton, which needs a C compiler.
ENV TORCH_DISABLE_NATIVE_JIT=1
ENTRYPOINT ["fedforget", "start", "/kit", "state=/state", "data=/data", "device=cuda"]
