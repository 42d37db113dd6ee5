#!/usr/bin/env bash
# Makes an authority, certificates that it has signed for loopback and for a federated client,
# two of those outside their dates, and one that it has not signed.
#
#   make_certificates.sh OPENSSL FOLDER
set -euo pipefail

openssl=$1 folder=$2
trap 'rm -f "$folder/authority.key"' EXIT

make() {
  local name=$1
  shift
  "$openssl" req -x509 -config /dev/null -newkey ec -pkeyopt ec_paramgen_curve:P-256 -noenc -quiet \
    -not_before 20200101000000Z -not_after 21200101000000Z -subj "/CN=$name" \
    -keyout "$folder/$name.key" -out "$folder/$name.pem" "$@"
}

loopback=(-addext 'subjectAltName=DNS:localhost,IP:127.0.0.1')
signed=(-CA "$folder/authority.pem" -CAkey "$folder/authority.key")
make authority -addext basicConstraints=critical,CA:TRUE
make member "${loopback[@]}" "${signed[@]}"
make client-3 "${signed[@]}"
make expired "${loopback[@]}" "${signed[@]}" -not_after 20210101000000Z
make early "${loopback[@]}" "${signed[@]}" -not_before 21100101000000Z
make rogue "${loopback[@]}"
