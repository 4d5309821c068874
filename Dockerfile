# docker build --tag REGISTRY/mcp-a2a-sidecar:0.2.0 .
# docker build --tag REGISTRY/mcp-a2a-sidecar:0.2.0-runtimes --target runtimes .

# Any image with pip and Python 3.11 or later as `python`. The target `runtimes` also needs apt.
ARG BASE=docker.io/library/python:3.13-slim

FROM ${BASE} AS build
ARG EXTRAS=cel,otel
WORKDIR /source
COPY pyproject.toml constraints.txt README.md ./
COPY sidecar sidecar
# The init comes from PyPI too, so that this target needs no other registry and no particular distribution.
RUN python -m venv --without-pip /opt/sidecar \
    && python -m pip --python /opt/sidecar/bin/python install --no-cache-dir --constraint constraints.txt \
        ".[${EXTRAS}]" dumb-init==1.2.5.post1

FROM ${BASE} AS gateway
COPY --from=build /opt/sidecar /opt/sidecar
# The default address is loopback, which nothing outside a container reaches. --listen overrides this.
ENV PATH=/opt/sidecar/bin:$PATH \
    HOME=/tmp \
    SIDECAR_LISTEN=:8080
# A number, so that Kubernetes can check runAsNonRoot.
USER 10001:10001
EXPOSE 8080
# PID 1 inherits the processes that a command server leaves behind, and must reap them.
ENTRYPOINT ["dumb-init", "--", "sidecar"]
CMD ["serve"]

FROM build AS build-uv
RUN python -m pip install --no-cache-dir --target /opt/uv uv==0.13.15

# The gateway with npx and uvx, for command servers.
FROM gateway AS runtimes
USER 0:0
RUN apt-get update \
    && apt-get install --yes --no-install-recommends nodejs npm \
    && rm -rf /var/lib/apt/lists/*
COPY --from=build-uv /opt/uv/bin/uv /opt/uv/bin/uvx /usr/local/bin/
USER 10001:10001

# The last stage is the default target.
FROM gateway
