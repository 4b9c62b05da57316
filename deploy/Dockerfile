# From the repository's root: docker build -f deploy/Dockerfile -t wasm-iterate .
FROM rust:1.100-bookworm AS build
WORKDIR /source
COPY . .
RUN cargo build --release --locked

FROM debian:bookworm-slim
RUN apt-get update && apt-get install -y --no-install-recommends ca-certificates && rm -rf /var/lib/apt/lists/* \
    && install -d -o 65532 -g 65532 -m 0700 /var/lib/wasm-iterate /var/cache/wasm-iterate
COPY --from=build /source/target/release/wasm-iterate /usr/local/bin/
ENV WASM_ITERATE_DATA_DIR=/var/lib/wasm-iterate WASM_ITERATE_CACHE_DIR=/var/cache/wasm-iterate
USER 65532:65532
# The host handles signals as PID 1, so it needs no init.
ENTRYPOINT ["wasm-iterate"]
CMD ["run", "/etc/wasm-iterate/loops.toml"]
