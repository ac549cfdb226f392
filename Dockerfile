# `make image` builds the same image without Docker.
FROM rust:1.95-slim AS build
ARG TARGETARCH
WORKDIR /src
COPY . .
# With an explicit target the flag spares procedural macros, which cannot be static.
RUN --mount=type=cache,id=registry-$TARGETARCH,target=/usr/local/cargo/registry \
    --mount=type=cache,id=target-$TARGETARCH,target=/src/target \
    target="$(rustc --print host-tuple)" \
    && RUSTFLAGS='-C target-feature=+crt-static' \
       cargo build --release --locked --target "$target" --bin training-operator \
    && cp "target/$target/release/training-operator" /manager

FROM scratch
COPY --from=build /manager /manager
USER 65532:65532
ENTRYPOINT ["/manager"]
