#!/bin/sh
# Builds an archive of the command for each platform, and their checksums.
# Usage: scripts/dist.sh DIRECTORY VERSION OS/ARCH...
set -eu
mkdir -p "$1"
out=$(cd "$1" && pwd)
version=$2
shift 2
stage=$(mktemp -d)
trap 'rm -rf "$stage"' EXIT
ldflags="-s -w -X main.version=$version"
export CGO_ENABLED=0

mkdir -p "$stage/common/man" "$stage/common/completions"
cp README.md CHANGELOG.md LICENSE "$stage/common"
go run -trimpath -tags manpage -ldflags "$ldflags" ./cmd/baton "$stage/common/man"
go build -trimpath -ldflags "$ldflags" -o "$stage/baton" ./cmd/baton
"$stage/baton" completion bash >"$stage/common/completions/baton.bash"
"$stage/baton" completion zsh >"$stage/common/completions/_baton"
"$stage/baton" completion fish >"$stage/common/completions/baton.fish"

for platform; do
	name=baton_${version}_${platform%/*}_${platform#*/}
	cp -R "$stage/common" "$stage/$name"
	GOOS=${platform%/*} GOARCH=${platform#*/} go build -trimpath -ldflags "$ldflags" -o "$stage/$name/baton" ./cmd/baton
	tar -C "$stage" -czf "$out/$name.tar.gz" "$name"
	echo "$out/$name.tar.gz"
done
cd "$out"
shasum -a 256 "baton_${version}"_*.tar.gz >SHA256SUMS
