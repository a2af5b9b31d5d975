ARG BUILD_IMAGE=rust:1.95-bookworm
# Needs only glibc, libgcc and the certificate authorities.
ARG RUNTIME_IMAGE=gcr.io/distroless/cc-debian12

FROM ${BUILD_IMAGE} AS build
WORKDIR /source
# The dependencies are a layer of their own, which lasts until a manifest changes.
COPY Cargo.toml Cargo.lock ./
COPY crates/engine/Cargo.toml crates/engine/
COPY crates/kernels/Cargo.toml crates/kernels/
COPY crates/tables/Cargo.toml crates/tables/
RUN for crate in crates/*; do mkdir $crate/src && touch $crate/src/lib.rs; done \
    && mkdir src && echo 'fn main() {}' > src/main.rs \
    && cargo build --release --locked
COPY . .
RUN touch src/main.rs crates/*/src/lib.rs \
    && cargo build --release --locked \
    && install -Ds target/release/neurond /image/usr/local/bin/neurond \
    && install -d -o 10001 -g 10001 -m 700 /image/data

FROM ${RUNTIME_IMAGE}
COPY --from=build /image/usr/local/bin/neurond /usr/local/bin/neurond
COPY --from=build --chown=10001:10001 /image/data /data
USER 10001:10001
# Other machines can reach this address, so clients need a token. Without NEUROND_TOKEN, one is generated, which
# `neurond token` prints.
ENV NEUROND_LISTEN=0.0.0.0:8080 NEUROND_DATA_DIR=/data
VOLUME /data
EXPOSE 8080
HEALTHCHECK --interval=10s --timeout=5s CMD ["/usr/local/bin/neurond", "health"]
ENTRYPOINT ["/usr/local/bin/neurond"]
CMD ["serve"]
