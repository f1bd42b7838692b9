# Every Tidemark image: static binaries, BusyBox for Airbyte's launch script, and CA roots.
#
#   make images               target `prebuilt`: binaries built on this Linux host; pulls nothing
#   make images-from-source   target `from-source`: compiles in a container, for macOS
#
# `prebuilt` must stay above `builder`: the legacy builder runs every stage before its target.

FROM scratch AS base
ARG NAME
ARG VERSION
LABEL io.airbyte.name="$NAME" \
      io.airbyte.version="$VERSION" \
      org.opencontainers.image.title="$NAME" \
      org.opencontainers.image.version="$VERSION" \
      org.opencontainers.image.licenses="MIT"
# Airbyte ignores ENTRYPOINT and runs AIRBYTE_ENTRYPOINT through `sh -c`.
ENV AIRBYTE_ENTRYPOINT=/usr/local/bin/entrypoint \
    PATH=/usr/local/bin:/bin
# Makes the runner refuse to keep state in the container's own files.
ENV TIDEMARK_IMAGE=1
ENTRYPOINT ["/usr/local/bin/entrypoint"]
USER 1000:1000

# The context is a folder laid out by docker/image-files.sh.
FROM base AS prebuilt
COPY root/ /
COPY --chown=1000:1000 home/ /airbyte/
WORKDIR /airbyte

# The context is the repository.
FROM rust:1-bookworm AS builder
WORKDIR /src
COPY . .
RUN make build
ARG NAME
RUN make "files-$NAME"

FROM base AS from-source
ARG NAME
COPY --from=builder /src/target/images/$NAME/root/ /
COPY --from=builder --chown=1000:1000 /src/target/images/$NAME/home/ /airbyte/
WORKDIR /airbyte
