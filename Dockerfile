# docker run -p 127.0.0.1:7433:7433 -v offerd:/var/lib/offerd offerd serve --master HOST:5050
FROM python:3.11-slim AS build
COPY . /src
RUN python -m venv /opt/offerd && /opt/offerd/bin/pip install --no-cache-dir /src

FROM python:3.11-slim
RUN useradd --uid 10001 --no-create-home --home-dir /var/lib/offerd offerd \
    && install -d -o offerd -g offerd -m 0700 /var/lib/offerd
COPY --from=build /opt/offerd /opt/offerd
# A published port cannot reach the container's loopback. The API still needs its token, which is in the volume.
# Publish the port on loopback only, or set OFFERD_API__CERT_FILE and OFFERD_API__KEY_FILE.
ENV PATH=/opt/offerd/bin:$PATH \
    OFFERD_STORE__STATE=/var/lib/offerd \
    OFFERD_API__LISTEN=0.0.0.0:7433 \
    OFFERD_API__ALLOW_PLAIN_HTTP=true
USER 10001
WORKDIR /var/lib/offerd
VOLUME /var/lib/offerd
EXPOSE 7433
HEALTHCHECK CMD ["offerd", "call", "/healthz"]
ENTRYPOINT ["offerd"]
CMD ["serve"]
