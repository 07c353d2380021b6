# From the root of the checkout: docker build -f deploy/Dockerfile -t agentsd:0.1.0 .
FROM python:3.11-slim-bookworm AS build
WORKDIR /src
COPY . .
RUN python -m venv /opt/agentsd \
    && /opt/agentsd/bin/pip install --no-cache-dir --constraint constraints.txt '.[cluster,documents,improve,otel,slack]'

FROM python:3.11-slim-bookworm
# Debian drops old versions from its archive, so pinning these would break the build.
# hadolint ignore=DL3008
RUN apt-get update \
    && apt-get install --yes --no-install-recommends ca-certificates git openssh-client tini \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --uid 10001 --user-group --no-log-init --home-dir /var/lib/agentsd agentsd \
    && install -d -o agentsd -g agentsd -m 0700 /var/lib/agentsd
COPY --from=build /opt/agentsd /opt/agentsd

ENV PATH=/opt/agentsd/bin:$PATH
ENV AGENTSD_DIR=/var/lib/agentsd/clone
ENV AGENTSD_STATE_DIR=/var/lib/agentsd/state
ENV AGENTSD_HOST=0.0.0.0

USER 10001:10001
WORKDIR /var/lib/agentsd
VOLUME /var/lib/agentsd
EXPOSE 8417
# tini reaps the processes that git, ssh and MCP servers leave behind.
ENTRYPOINT ["tini", "--", "agentsd"]
CMD ["run"]
