FROM rust:1.95-slim-bookworm AS build
WORKDIR /build
COPY . .
RUN --mount=type=cache,target=/usr/local/cargo/registry \
    --mount=type=cache,target=/build/target \
    cargo build --release --locked --bin herdless \
    && cp target/release/herdless /usr/local/bin/

FROM debian:bookworm-slim
RUN apt-get update \
    && apt-get install --yes --no-install-recommends ca-certificates \
    && rm -rf /var/lib/apt/lists/*
COPY --from=build /usr/local/bin/herdless /usr/local/bin/

# A number, so that Kubernetes can verify runAsNonRoot.
USER 65532:65532

# This is only a default: `server.listen`, HERDLESS_LISTEN and --listen each overrule it.
# The admin listener stays on the container's loopback. To reach it from outside, set
# HERDLESS_ADMIN_LISTEN=0.0.0.0:8081 and HERDLESS_ADMIN_TOKEN.
ENV HERDLESS_DEFAULT_LISTEN=0.0.0.0:8080
EXPOSE 8080 8081
ENTRYPOINT ["herdless"]
CMD ["serve"]
