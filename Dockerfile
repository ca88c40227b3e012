# docker run -p 8400:8400 -v failwise:/var/lib/failwise -e FAILWISE_BACKENDS=http://studio.local:8000 -e FAILWISE_API_KEYS=secret failwise
FROM python:3.13-slim AS build
WORKDIR /src
COPY . .
RUN python -m venv /opt/failwise && /opt/failwise/bin/pip install --no-cache-dir '.[otel,valkey]'

FROM python:3.13-slim
COPY --from=build /opt/failwise /opt/failwise
ENV PATH=/opt/failwise/bin:$PATH \
    PYTHONUNBUFFERED=1 \
    FAILWISE_LISTEN=0.0.0.0:8400 \
    XDG_STATE_HOME=/var/lib
RUN install -d -o 10001 -g 10001 -m 700 /var/lib/failwise
VOLUME /var/lib/failwise
# A config mounted as /etc/failwise/failwise.yaml is found with no flag.
WORKDIR /etc/failwise
USER 10001:10001
EXPOSE 8400
# http.client, unlike urllib, never goes through HTTP_PROXY.
HEALTHCHECK --interval=15s --timeout=5s --start-period=20s CMD ["python", "-c", "import http.client, os, sys; \
c = http.client.HTTPConnection('127.0.0.1', int(os.environ['FAILWISE_LISTEN'].rpartition(':')[2]), timeout=4); \
c.request('GET', '/health'); sys.exit(c.getresponse().status != 200)"]
ENTRYPOINT ["failwise"]
CMD ["serve"]
