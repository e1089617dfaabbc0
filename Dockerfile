# docker run -p 127.0.0.1:7433:7433 -v offerd:/var/lib/offerd -e OFFERD_MESOS__MASTER=HOST:5050 offerd
# BASE is any image with Python 3.11 or later and its venv module.
ARG BASE=python:3.11-slim

# hadolint ignore=DL3006
FROM ${BASE} AS build
WORKDIR /src
COPY requirements.txt ./
RUN python3 -m venv /opt/offerd && /opt/offerd/bin/pip install --no-cache-dir --no-deps --requirement requirements.txt
COPY . .
RUN /opt/offerd/bin/pip install --no-cache-dir --no-deps . && /opt/offerd/bin/pip check

# hadolint ignore=DL3006
FROM ${BASE}
RUN useradd --uid 10001 --no-create-home --home-dir /var/lib/offerd offerd \
    && install -d -o offerd -g offerd -m 0700 /var/lib/offerd
COPY --from=build /opt/offerd /opt/offerd
# A published port cannot reach the container's loopback. The API still needs its token, which is in the volume.
# Publish the port on loopback only, or set OFFERD_API__CERT_FILE and OFFERD_API__KEY_FILE.
ENV PATH=/opt/offerd/bin:/usr/local/bin:/usr/bin:/bin \
    OFFERD_STORE__STATE=/var/lib/offerd \
    OFFERD_API__LISTEN=0.0.0.0:7433 \
    OFFERD_API__ALLOW_PLAIN_HTTP=true
USER 10001
WORKDIR /var/lib/offerd
VOLUME /var/lib/offerd
EXPOSE 7433
HEALTHCHECK --interval=15s --timeout=5s --start-period=15s CMD ["offerd", "call", "/healthz"]
ENTRYPOINT ["offerd"]
CMD ["serve"]
