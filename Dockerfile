FROM python:3.13-slim AS build
# Any of postgres, s3 and sftp, with commas between them.
ARG EXTRAS=postgres
COPY . /source
RUN python -m venv /opt/orchestrator \
    && /opt/orchestrator/bin/pip install --no-cache-dir --constraint /source/constraints.txt "/source[${EXTRAS}]"

FROM python:3.13-slim
RUN useradd --uid 10001 --user-group --create-home --home-dir /var/lib/orchestrator orchestrator
COPY --from=build /opt/orchestrator /opt/orchestrator
ENV PATH=/opt/orchestrator/bin:$PATH \
    ORCHESTRATOR_CONFIG=/etc/orchestrator/config/orchestration.xml \
    ORCHESTRATOR_DB=/var/lib/orchestrator/store.db \
    ORCHESTRATOR_HTTP=0.0.0.0:8080 \
    ORCHESTRATOR_LOG_FORMAT=json
USER 10001:10001
WORKDIR /var/lib/orchestrator
VOLUME /var/lib/orchestrator
EXPOSE 8080
# Not by urllib, which would ask the proxy that the jobs may use.
HEALTHCHECK --interval=15s --timeout=5s --start-period=60s \
    CMD ["python", "-c", "import http.client as h; c = h.HTTPConnection('127.0.0.1', 8080); c.request('GET', '/readyz'); raise SystemExit(c.getresponse().status != 200)"]
ENTRYPOINT ["orchestrator"]
CMD ["serve", "--drain", "60"]
