#!/bin/sh
# Usage: require.sh PROGRAM [DEBIAN_PACKAGE]
# Installs the package if the program, a command or a path, is missing.
set -eu

program=$1
package=${2:-}

fail() {
	echo "$program is missing: $1" >&2
	exit 1
}

if command -v "$program" >/dev/null || [ -f "$program" ]; then
	exit 0
fi
[ -n "$package" ] || fail "check its path."
command -v apt-get >/dev/null ||
	fail "there is no apt-get here, so install it with your package manager (Debian calls it $package) and try again."

sudo=
if [ "$(id -u)" -ne 0 ]; then
	command -v sudo >/dev/null || fail "run 'apt-get install $package' as root and try again."
	sudo=sudo
fi

echo "$program is missing: installing Debian's $package" >&2
$sudo apt-get update -qq
$sudo env DEBIAN_FRONTEND=noninteractive apt-get install -qq -y --no-install-recommends "$package"
