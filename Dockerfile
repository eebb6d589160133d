# The SQL parser is C, so the build needs cgo and the image needs glibc.
FROM golang:1.26-trixie AS build
WORKDIR /src
COPY go.mod go.sum ./
RUN go mod download
COPY . .
ARG VERSION=dev
RUN go build -trimpath -ldflags "-X main.version=${VERSION}" -o /mqtd ./cmd/mqtd

FROM gcr.io/distroless/base-debian13:nonroot
COPY --from=build /mqtd /usr/local/bin/mqtd
# mqtd reads config.yaml from here, if one is mounted.
WORKDIR /etc/mqtd
USER 65532:65532
# Metrics and health. The web page stays on loopback unless it is given --console :9189 and MQTD_CONSOLE_TOKEN.
EXPOSE 9188
ENTRYPOINT ["/usr/local/bin/mqtd"]
CMD ["run", "--listen", ":9188"]
