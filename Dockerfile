# docker build --tag REGISTRY/mcp-a2a-sidecar:0.1.0 .
ARG BASE=docker.io/library/python:3.13-slim

FROM ${BASE} AS build
ARG EXTRAS=otel
WORKDIR /source
COPY pyproject.toml constraints.txt README.md ./
COPY sidecar sidecar
RUN python -m venv --without-pip /opt/sidecar \
    && python -m pip --python /opt/sidecar/bin/python install --no-cache-dir --constraint constraints.txt ".[${EXTRAS}]"

FROM ${BASE}
COPY --from=build /opt/sidecar /opt/sidecar
# The default address is loopback, which nothing outside a container reaches. --listen overrides this.
ENV PATH=/opt/sidecar/bin:$PATH \
    HOME=/tmp \
    SIDECAR_LISTEN=:8080
# A number, so that Kubernetes can check runAsNonRoot.
USER 10001:10001
EXPOSE 8080
ENTRYPOINT ["sidecar"]
CMD ["serve"]
