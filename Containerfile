# The Debian package, built and then installed on a bare system. See docs/kubernetes.md.
FROM debian:12-slim AS build
RUN apt-get update && apt-get install -y --no-install-recommends make
COPY . /src
RUN make -C /src deb

FROM debian:12-slim
COPY --from=build /src/build/netfold_*.deb /tmp/
# What the package recommends is needed too: the planner's solver is among it.
RUN apt-get update && apt-get install -y /tmp/netfold_*.deb && rm -r /tmp/netfold_*.deb /var/lib/apt/lists/*
# A number, so that Kubernetes can tell that it is not root.
USER 65532:65532
EXPOSE 7410 7411 7411/udp 9410 9411
ENTRYPOINT ["netfold"]
CMD ["--help"]
