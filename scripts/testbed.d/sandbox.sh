# shellcheck shell=bash
# The namespaces that every daemon lives in.

# The daemons write here whatever their settings say, so the sandbox gets copy-on-write views. What
# a container writes to a volume under one of these is therefore not seen outside.
PRIVATE_PATHS=(/run /var/lib /var/log /opt /etc/cni /etc/docker)

up_sandbox() {
    running init && [[ -f $RUN/sandbox.ready ]] && return
    cmd_down # clears whatever a crash or a reboot left behind
    mkdir -p "$RUN"/{pid,home}
    spawn sandbox unshare --net --mount --pid --uts --ipc --fork --kill-child --mount-proc \
        catatonit -P
    await sandbox pgrep -x catatonit -P "$(pid_of sandbox)"
    record_pid init "$(pgrep -x catatonit -P "$(pid_of sandbox)")"

    printf '127.0.0.1 localhost %s\n' "$NODE" >"$RUN/hosts"
    echo "nameserver $NODE_IP" >"$RUN/resolv.conf"
    inside bash -euc "$(declare -p RUN NODE NODE_IP SERVICE_CIDR PRIVATE_PATHS; declare -f prepare_sandbox)
        prepare_sandbox"
    touch "$RUN/sandbox.ready"
}

# Runs inside the sandbox.
prepare_sandbox() {
    hostname "$NODE"
    ip link set lo up
    # If dockerd has to turn forwarding on itself, it also drops all traffic between pods.
    echo 1 >/proc/sys/net/ipv4/ip_forward
    ip link add cni0 address 02:00:0a:f4:00:01 type bridge # or the MAC changes as pods come and go
    ip address add "$NODE_IP/24" dev cni0
    ip link set cni0 up
    ip route add "$SERVICE_CIDR" dev cni0

    mount --bind "$RUN/hosts" /etc/hosts
    mount --bind "$RUN/resolv.conf" /etc/resolv.conf
    local path setting
    for path in "${PRIVATE_PATHS[@]}"; do
        [[ -d $path ]] || continue
        mkdir -p "$RUN/overlay$path"/{upper,work}
        mount -t overlay overlay "$path" \
            -o "lowerdir=$path,upperdir=$RUN/overlay$path/upper,workdir=$RUN/overlay$path/work"
    done
    # The kubelet rewrites these machine-wide settings. Give it plain files instead.
    for setting in vm/overcommit_memory vm/panic_on_oom kernel/panic kernel/panic_on_oops \
        kernel/keys/root_maxkeys kernel/keys/root_maxbytes; do
        cat "/proc/sys/$setting" >"$RUN/sysctl.${setting##*/}"
        mount --bind "$RUN/sysctl.${setting##*/}" "/proc/sys/$setting"
    done
    mount --make-rshared / # shared among the sandbox's own processes only
}

cgroup_hierarchies() { awk '$3 ~ /^cgroup2?$/ {print $2}' /proc/mounts; }

cmd_down() {
    local file name hierarchy
    # When a PID namespace's init dies, the kernel kills everything else in it.
    if running init; then kill -KILL "$(pid_of init)"; fi
    for file in "$RUN"/pid/*-outer; do
        name=${file##*/}
        if running "$name"; then kill -KILL -- "-$(pid_of "$name")"; fi
    done
    for file in "$RUN"/pid/*; do
        for _ in {1..300}; do running "${file##*/}" || continue 2; sleep 0.1; done
        die "${file##*/} did not stop"
    done
    for hierarchy in $(cgroup_hierarchies); do
        if [[ -d $hierarchy/$CGROUP ]]; then find "$hierarchy/$CGROUP" -depth -type d -delete; fi
        # podman's cgroup parent has a fixed name; only unused cgroups can be deleted.
        if [[ -f $RUN/pid/podman ]]; then
            find "$hierarchy/libpod_parent" -depth -type d -delete 2>/dev/null || true
        fi
    done
    rm -rf --one-file-system "$RUN"
}
