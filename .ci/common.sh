# What .ci/run and .ci/nightly share. Both need Debian or Ubuntu, Node 20 or later and micromamba, and install the rest.
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/.."
export CI=true

step() {
  printf '\n=== %s\n' "$*"
  local began=$SECONDS
  "$@"
  printf '(%d s)\n' $((SECONDS - began))
}

as_root() {
  if [ "$(id -u)" = 0 ]; then "$@"; else sudo "$@"; fi
}

install_programs() {
  local missing=()
  command -v chromium >/dev/null || missing+=(chromium)
  command -v cc >/dev/null || missing+=(gcc libc6-dev)
  command -v curl >/dev/null || missing+=(curl)
  command -v openssl >/dev/null || missing+=(openssl)
  command -v pgrep >/dev/null || missing+=(procps)
  [ -x /usr/sbin/pgbouncer ] || missing+=(pgbouncer)
  [ -x /usr/sbin/nutcracker ] || missing+=(nutcracker)
  compgen -G '/usr/lib/postgresql/*/bin/initdb' >/dev/null || missing+=(postgresql)
  [ ${#missing[@]} = 0 ] && return
  as_root apt-get update -qq
  as_root env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq "${missing[@]}" >/dev/null
}

# The linter reads types, so it needs the packages of every folder.
install_packages() {
  for folder in . bench bench/postgres test/ecosystem test/mutation test/packaging; do
    node tools/ensure-installed.js "$folder"
  done
  npm run --silent prebench
}

# Installs one conda-forge build of the server, and prints where it is.
server_binary() {
  local folder=".cache/${1/=/-}"
  local binary="$PWD/$folder/bin/${1%=*}"
  [ -x "$binary" ] || micromamba create --yes --quiet --prefix "$folder" --override-channels -c conda-forge "$1" >&2
  [ -x "$binary" ] && echo "$binary"
}

run_jest() {
  npm run --silent jest -- "$@"
}

# The contract that every store must keep, on one of the set-ups of test/library/contract/stores.ts.
contract_on() {
  STAND_IN=$1 run_jest test/library/contract/
}

step install_programs &
programs=$!
step install_packages
wait "$programs"
npm run --silent lua

# The suites run on Redis 8, even if the machine has another version installed.
REDIS_SERVER=$(server_binary redis-server=8)
export REDIS_SERVER
