# shellcheck shell=bash
# Podman's API service, once as root and once rootless.

podman_client() { podman --url "unix://$RUN/podman.sock" "$@"; }

up_podman() {
    up_registry
    cat >"$RUN/containers.conf" <<END
[containers]
default_ulimits = ["nofile=$(ulimit -Hn):$(ulimit -Hn)", "nproc=4096:4096"]
[engine]
runtime = "runc"
cgroup_manager = "cgroupfs"
events_logger = "file"
END
    printf '[[registry]]\nlocation = "%s"\ninsecure = true\n' "$REGISTRY" >"$RUN/registries.conf"
    printf '[storage]\ndriver = "overlay"\ngraphroot = "%s"\nrunroot = "%s"\n' \
        "$RUN/podman" "$RUN/podman-run" >"$RUN/storage.conf"
    daemon podman env CONTAINERS_CONF="$RUN/containers.conf" \
        CONTAINERS_REGISTRIES_CONF="$RUN/registries.conf" CONTAINERS_STORAGE_CONF="$RUN/storage.conf" \
        podman system service --time 0 "unix://$RUN/podman.sock"
    await podman podman_client info
    publish_base_image podman_client
    up_rootless_podman
}

rootless_podman_client() { podman --url "unix://$RUN/rootless/podman.sock" "$@"; }

up_rootless_podman() {
    local dir=$RUN/rootless file
    running rootless-podman && return
    install -d -o "$PLAIN_USER" "$dir"
    install -d -o "$PLAIN_USER" -m 700 "$dir/run"
    echo "$PLAIN_USER:200000:65536" >"$dir/subordinate-ids"
    for file in /etc/subuid /etc/subgid; do inside mount --bind "$dir/subordinate-ids" "$file"; done
    # A network of its own would need /dev/net/tun, which only root may have here.
    sed 's/^\[containers\]$/&\nnetns = "host"/' "$RUN/containers.conf" >"$dir/containers.conf"
    # The kernel lets a plain user mount /proc only if it sees one with nothing mounted over it.
    daemon rootless-podman unshare --mount --mount-proc \
        setpriv --reuid "$PLAIN_USER" --regid "$PLAIN_USER" --init-groups \
        env -C "$dir" HOME="$dir" XDG_RUNTIME_DIR="$dir/run" CONTAINERS_CONF="$dir/containers.conf" \
        CONTAINERS_REGISTRIES_CONF="$RUN/registries.conf" \
        podman --storage-driver overlay system service --time 0 "unix://$dir/podman.sock"
    await rootless-podman rootless_podman_client info
    publish_base_image rootless_podman_client
}
