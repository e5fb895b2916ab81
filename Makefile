GOLANGCI_LINT_VERSION := v2.15.0
GOLANGCI_LINT := $(CURDIR)/.tools/golangci-lint-$(GOLANGCI_LINT_VERSION)/golangci-lint
MODULES := $(patsubst %/go.mod,%,$(shell find . -name go.mod -not -path './.*'))

# Runs a command in every module, and fails at the end if any run failed.
in_modules = status=0; for module in $(MODULES); do (cd $$module && $(1)) || status=1; done; exit $$status

FUZZTIME := 10s
VERSION = $(shell git describe --tags --always --dirty 2>/dev/null || echo dev)
PLATFORMS := linux/amd64 linux/arm64 darwin/amd64 darwin/arm64

.PHONY: test lint fuzz torture bench bench-scale dist servers java

# The tests mostly sleep, so more of them run at once than there are cores. Those of the stores in ALONE
# start dozens of servers, so each runs by itself: on two cores, they would starve each other's for seconds.
ALONE := pgstore zkstore quorumstore redisstore
GO_TEST := BATON_TEST_REQUIRE_SERVERS=1 go test -race -count=1 -parallel 8
test: servers java lint
	@scripts/require.sh /usr/lib/python3/dist-packages/redis/__init__.py python3-redis
	@scripts/require.sh /usr/lib/python3/dist-packages/kazoo/__init__.py python3-kazoo
	@scripts/require.sh "$$(go env CC)" build-essential
	($(call in_modules,$(GO_TEST) $$(go list ./... | grep -v $(ALONE:%=-e '/store/%$$')))); others=$$?; \
		$(GO_TEST) -p 1 $(ALONE:%=./store/%) && exit $$others

lint: $(GOLANGCI_LINT)
	@unformatted=$$(gofmt -l .) && test -z "$$unformatted" || { echo "gofmt would change: $$unformatted"; exit 1; }
	$(call in_modules,go vet ./...)
	GOOS=windows go build ./...
	$(call in_modules,"$(GOLANGCI_LINT)" run --allow-parallel-runners ./...)

# Go fuzzes one target at a time. For example: make fuzz FUZZTIME=1m
fuzz:
	@status=0; for found in $$(grep -rEo --include='*_test.go' '^func Fuzz[[:alnum:]_]*' . | sed 's/func //'); do \
		echo "$$found"; \
		(cd "$$(dirname "$${found%:*}")" && go test -run '^$$' -fuzz "^$${found##*:}$$" -fuzztime $(FUZZTIME) .) || status=1; \
	done; exit $$status

# For example: make torture TORTUREFLAGS='-topology cluster -duration 10m'
torture: servers
	cd torture && go run . $(TORTUREFLAGS)

# For example: make bench BENCHFLAGS='-rows contended -rounds 3'
bench: servers java
	cd bench && go run . $(BENCHFLAGS)

bench-scale: servers java
	@scripts/require.sh /usr/bin/time time
	cd bench && go run . -scale

dist:
	scripts/dist.sh dist "$(VERSION)" $(PLATFORMS)

# Debian's zookeeper starts no service: that is zookeeperd.
servers:
	@scripts/require.sh "$${BATON_TEST_REDIS_SERVER:-redis-server}" $(if $(BATON_TEST_REDIS_SERVER),,redis-server)
	@scripts/require.sh /usr/share/zookeeper/bin/zkServer.sh zookeeper
	@scripts/require.sh "$$(ls $${BATON_TEST_POSTGRES_BIN:-/usr/lib/postgresql/*/bin}/initdb 2>/dev/null | tail -1 | grep . || echo initdb)" postgresql
	@scripts/require.sh /usr/sbin/pgbouncer pgbouncer

java:
	@scripts/require.sh javac default-jdk-headless
	@scripts/require.sh mvn maven

$(GOLANGCI_LINT):
	@echo "golangci-lint $(GOLANGCI_LINT_VERSION) is missing: installing it into .tools/"
	GOBIN="$(@D)" go install github.com/golangci/golangci-lint/v2/cmd/golangci-lint@$(GOLANGCI_LINT_VERSION)
