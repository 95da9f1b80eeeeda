# From the repository's root: docker build --file deploy/docker/Dockerfile --tag hopline:0.2.0 .
ARG BASE=python:3.11-slim
ARG CADDY=caddy:2.11
ARG RUST=rust:1.95-slim

FROM ${CADDY} AS caddy
FROM ${RUST} AS rust

FROM ${BASE} AS build
ARG EXTRAS=clickhouse,kafka,mysql,postgres,redis
# The compiled redirect path needs cargo and a linker. Neither reaches the final image.
COPY --from=rust /usr/local/cargo /usr/local/cargo
COPY --from=rust /usr/local/rustup /usr/local/rustup
ENV CARGO_HOME=/usr/local/cargo RUSTUP_HOME=/usr/local/rustup PATH=/usr/local/cargo/bin:$PATH
RUN apt-get update && apt-get install --yes --no-install-recommends gcc libc6-dev
WORKDIR /source
COPY . .
# dev.txt pins the extras too. As a constraint, it installs nothing.
RUN python -m venv /opt/hopline \
    && /opt/hopline/bin/pip install --no-cache-dir --constraint requirements/dev.txt ".[${EXTRAS}]" \
    && /opt/hopline/bin/python -c "import hopline.edge._compiled"
COPY --from=caddy /usr/bin/caddy /tmp/caddy
# `install` leaves out Caddy's file capability, with which it could not start under `cap_drop`.
RUN install /tmp/caddy deploy/docker/with-caddy /opt/hopline/bin/

FROM ${BASE}
RUN useradd --uid 10001 --user-group --home-dir /var/lib/hopline --shell /usr/sbin/nologin hopline \
    && install --directory --owner hopline --group hopline --mode 700 /var/lib/hopline
COPY --from=build /opt/hopline /opt/hopline
# The data folder lies inside the volume, so that it is private whoever owns the mount.
ENV PATH=/opt/hopline/bin:$PATH \
    HOPLINE_DATA=/var/lib/hopline/data \
    HOPLINE_HOST=0.0.0.0 \
    HOPLINE_ADMIN_HOST=0.0.0.0
# A number, by which Kubernetes can tell that it is not root.
USER 10001:10001
WORKDIR /var/lib/hopline
VOLUME /var/lib/hopline
EXPOSE 8080 8081
# The entry point `with-caddy` serves everything on one port, with or without HTTPS.
ENTRYPOINT ["hopline"]
CMD ["serve"]
