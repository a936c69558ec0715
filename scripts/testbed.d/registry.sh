# shellcheck shell=bash
# An OCI registry that holds the base image, and a folder of wheels for builds to install from.

up_registry() {
    cat >"$RUN/registry.yml" <<END
version: 0.1
log: {level: warn}
storage:
  filesystem: {rootdirectory: "$RUN/registry"}
  delete: {enabled: true}
http: {addr: "$REGISTRY"}
END
    daemon registry docker-registry serve "$RUN/registry.yml"
    forward registry "$REGISTRY_PORT"
    await registry curl -fsS --noproxy '*' "http://$REGISTRY/v2/"
    daemon wheels python3 -m http.server --bind "$NODE_IP" --directory "$CACHE/wheels" "$WHEELS_PORT"
    await wheels listening_inside "$WHEELS_PORT"
    up_private_registry
}

# A second registry, empty, which answers nobody who has not logged in.
up_private_registry() {
    htpasswd -Bbn "${PRIVATE_REGISTRY_LOGIN%:*}" "${PRIVATE_REGISTRY_LOGIN#*:}" >"$RUN/htpasswd"
    cat >"$RUN/private-registry.yml" <<END
version: 0.1
log: {level: warn}
storage:
  filesystem: {rootdirectory: "$RUN/private-registry"}
auth:
  htpasswd: {realm: testbed, path: "$RUN/htpasswd"}
http: {addr: "$PRIVATE_REGISTRY"}
END
    daemon private-registry docker-registry serve "$RUN/private-registry.yml"
    forward private-registry "$PRIVATE_REGISTRY_PORT"
    await private-registry curl -fsS --noproxy '*' --user "$PRIVATE_REGISTRY_LOGIN" \
        "http://$PRIVATE_REGISTRY/v2/"
}

# publish ENGINE IMAGE TARFILE [IMPORT-OPTION...]: put an image in the engine and the registry.
publish() {
    local engine=$1 image=$2 tarfile=$3 name=${2#*/}
    shift 3
    if curl -fs --noproxy '*' "http://$REGISTRY/v2/${name%:*}/tags/list" >/dev/null; then
        "$engine" image inspect "$image" >/dev/null 2>&1 || "$engine" pull -q "$image" >/dev/null
    else
        "$engine" import "$@" "$tarfile" "$image" >/dev/null
        "$engine" push "$image" >/dev/null
    fi
}

publish_base_image() {
    publish "$1" "$BASE_IMAGE" "$CACHE/base.tar" -c 'CMD ["python3"]' \
        -c 'ENV PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin' \
        -c 'ENV PIP_NO_INDEX=1' -c "ENV PIP_TRUSTED_HOST=$NODE_IP" \
        -c "ENV PIP_FIND_LINKS=http://$NODE_IP:$WHEELS_PORT/"
}
