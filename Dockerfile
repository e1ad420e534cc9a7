# The image that `lookout manifests` expects: docker build --tag lookout:0.1.0 .
FROM rust:1.95-bookworm AS build
WORKDIR /source
COPY . .
RUN cargo install --locked --path crates/cli --root /installed

FROM debian:bookworm-slim
# The pods of `vip` run keepalived from this same image.
RUN apt-get update \
    && apt-get install --yes --no-install-recommends ca-certificates keepalived \
    && rm -rf /var/lib/apt/lists/*
COPY --from=build /installed/bin/lookout /usr/local/bin/
USER 65532
ENTRYPOINT ["lookout"]
