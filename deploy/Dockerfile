# From the repository's root: docker build -f deploy/Dockerfile -t IMAGE .
ARG BUILDER=rust:1.95-slim-bookworm

FROM ${BUILDER} AS build
WORKDIR /src
COPY . .
RUN cargo build --release --locked --bin quotaview
# The image holds the program and the few libraries it links to. A static musl build would bring
# a slower allocator, and a static glibc one can't be relied on to resolve names.
RUN install -D target/release/quotaview /image/usr/local/bin/quotaview \
 && install -D -m 644 LICENSE /image/usr/share/doc/quotaview/LICENSE \
 && ldd target/release/quotaview | grep -o '/[^ ]*' | xargs -I{} install -D {} /image{}

FROM scratch
COPY --from=build /image /
USER 65532:65532
EXPOSE 8443 9443
ENTRYPOINT ["/usr/local/bin/quotaview"]
