# The forebay command.

FROM rust:1.95-slim-bookworm AS build
WORKDIR /src
# The whole workspace: cargo reads every member, and the library links to migrations/.
COPY . .
RUN --mount=type=cache,target=/usr/local/cargo/registry \
    --mount=type=cache,target=/src/target \
    cargo build --release --locked -p forebay-cli \
    && cp target/release/forebay /usr/local/bin/forebay

FROM debian:bookworm-slim
# The roots are for TLS to Postgres and Redis; curl is for health checks.
RUN apt-get update \
    && apt-get install -y --no-install-recommends ca-certificates curl \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --uid 10001 --no-create-home forebay
COPY --from=build /usr/local/bin/forebay /usr/local/bin/forebay
COPY LICENSE-* /usr/share/doc/forebay/
USER 10001
EXPOSE 9464
ENTRYPOINT ["forebay"]
CMD ["enqueuer", "--listen", "0.0.0.0:9464"]
