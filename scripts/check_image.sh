#!/usr/bin/env bash
# Builds the Dockerfile with buildah, and has a cluster inside the image train and predict. It needs root, buildah and
# debootstrap, but no registry: Debian's own Python stands in for the base image.
set -euo pipefail
cd "$(dirname "$0")/.."

work=$(mktemp -d)
chmod 755 "$work"
trap 'rm -rf "$work"' EXIT
buildah() { command buildah --root "$work/images" --runroot "$work/run" --storage-driver vfs "$@"; }
export BUILDAH_ISOLATION=chroot

base=$(buildah from scratch)
root=$(buildah mount "$base")
debootstrap --variant=minbase --include=python3-venv,ca-certificates,curl bookworm "$root" >/dev/null
cp /etc/ssl/certs/ca-certificates.crt "$root/etc/ssl/certs/"  # which may name a mirror of PyPI
buildah run "$base" -- python3 -m venv /usr/local
buildah config --env PIP_CERT=/etc/ssl/certs/ca-certificates.crt --env PATH=/usr/local/bin:/usr/sbin:/usr/bin "$base"
buildah commit --quiet --rm "$base" base >/dev/null
buildah build --quiet --pull-never --from localhost/base --tag shardfit . >/dev/null

container=$(buildah from --pull-never localhost/shardfit)
root=$(buildah mount "$container")
chown 0:0 "$root/home/shardfit"  # so that only /state and /tmp are writable, as in the manifests' pods
chmod 755 "$root/home/shardfit"
buildah run --env SHARDFIT_TOKEN=sesame --env SHARDFIT_URL=http://127.0.0.1:18700 "$container" -- bash -euc '
    test "$(id -u)" = 10001
    shardfit up --port 18700 --state /state &
    trap "kill $!; wait" EXIT
    curl --silent --fail --retry 60 --retry-all-errors --retry-delay 1 "$SHARDFIT_URL/readyz"
    cd /tmp
    python -c "print(\"x,label\"); [print(f\"{x},{x % 50 > 20}\") for x in range(500)]" > rows.csv
    shardfit train rows.csv --out model.json
    shardfit alias live model.json
    curl --silent --fail "$SHARDFIT_URL/v1/models/live/predict" -H "Authorization: Bearer sesame" \
        -d "{\"rows\": [{\"x\": 30}]}" | grep "\"prediction\":true"
'
echo "The image builds, trains and predicts."
