VERSION ?= $(shell git describe --tags --always --dirty 2>/dev/null || echo dev)
TEST_TIMEOUT ?= 40m
TEST_FLAGS ?=
FAULTS ?= 200
GOLANGCI_LINT ?= golangci-lint

BUILD = go build -trimpath -ldflags '-X main.version=$(VERSION)'
RELEASE = mqtd-$(VERSION)-$(shell go env GOOS)-$(shell go env GOARCH)

.PHONY: build test soak bench demo lint check-alerts dist tools clean

build:
	$(BUILD) -o bin/mqtd ./cmd/mqtd

# -count=1, because go test's cache cannot see which server PG_BIN leads to.
test:
	@scripts/install-tools test
	go test -count=1 -timeout $(TEST_TIMEOUT) $(TEST_FLAGS) ./...

# Kills mqtd, its connections and the server at random points, FAULTS times.
soak: tools
	MQTD_TEST_FAULTS=$(FAULTS) go test -count=1 -timeout 0 -v -run '^TestCrashes$$' ./e2e

# BENCH takes flags and the names of parts: make bench BENCH="-scale 0.1 retail"
bench: tools
	go run ./bench $(BENCH)

demo: tools
	go run ./cmd/mqtd demo

lint:
	@unformatted=$$(gofmt -l .) && [ -z "$$unformatted" ] || { echo "gofmt would change: $$unformatted"; exit 1; }
	go vet ./...
	$(GOLANGCI_LINT) run ./...

check-alerts:
	promtool check rules examples/alerts.yaml
	promtool test rules examples/alerts_test.yaml

dist:
	rm -rf dist/$(RELEASE)
	$(BUILD) -o dist/$(RELEASE)/mqtd ./cmd/mqtd
	cp LICENSE README.md dist/$(RELEASE)/
	tar -czf dist/$(RELEASE).tar.gz -C dist $(RELEASE)
	rm -r dist/$(RELEASE)

tools:
	@scripts/install-tools

clean:
	rm -rf bin dist
