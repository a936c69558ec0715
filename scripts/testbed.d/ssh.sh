# shellcheck shell=bash
# Four OpenSSH servers. Each has its own user, processes and root folder, so it sees none of this
# machine's projects, and no package index.
#
#   gpu1    bash, and the system's Python
#   gpu2    tcsh with start-up files that print, and Python 3.10
#   login   a login node of the Slurm cluster, with the Kubernetes cluster's credentials
#   inner   reached only through gpu1, as its jump host
#
# They all see the folder $TESTBED_SSH/shared, and their homes are in $TESTBED_SSH/home.
# $TESTBED_SSH/bin/ssh is ssh with a configuration that names them. It never reads ~/.ssh.

SSH_HOSTS=(gpu1 gpu2 login inner)
SSH_FIRST_PORT=$((REGISTRY_PORT + 10))
SSH_FIRST_UID=61000
SSH_APT_PACKAGES=(openssh-client openssh-server rsync tcsh)
# Caliban downloads those of its libraries that do not work on gpu2's Python. The tests give it these
# in place of a package index.
SSH_WHEELS=(apprise optuna psutil tomli)

install_ssh() {
    install_from_conda_forge host-python python=3.10
    [[ $(cat "$CACHE/host-wheels.done" 2>/dev/null) == "${SSH_WHEELS[*]}" ]] && return
    python3 -m pip download --dest "$CACHE/host-wheels" --only-binary :all: --python-version 3.10 \
        "${SSH_WHEELS[@]}" >"$LOG/pip.log" 2>&1 || die "pip failed (see $LOG/pip.log)"
    echo "${SSH_WHEELS[*]}" >"$CACHE/host-wheels.done"
}

up_ssh() {
    local dir=$RUN/ssh index
    mkdir -p "$dir"/{bin,home,keys}
    install -d -m 1777 "$dir/shared"
    [[ -f $dir/keys/user ]] || ssh-keygen -q -t ed25519 -N '' -C testbed -f "$dir/keys/user"
    [[ -f $dir/keys/host ]] || ssh-keygen -q -t ed25519 -N '' -C testbed -f "$dir/keys/host"
    add_ssh_users
    if running slurmctld; then add_slurm_user login-user; fi
    write_ssh_client_files
    for index in "${!SSH_HOSTS[@]}"; do
        up_ssh_host "${SSH_HOSTS[index]}" $((SSH_FIRST_PORT + index))
    done
}

# The users exist only in the sandbox, where Slurm's daemons must know them too.
add_ssh_users() {
    local dir=$RUN/ssh index name uid shell file
    cat /etc/passwd >"$dir/passwd"
    cat /etc/group >"$dir/group"
    for index in "${!SSH_HOSTS[@]}"; do
        name=${SSH_HOSTS[index]} uid=$((SSH_FIRST_UID + index)) shell=/bin/bash
        install -d -o "$uid" -g "$uid" "$dir/home/$name"
        if [[ $name == gpu2 ]]; then
            shell=/bin/tcsh
            printf '%s\n' 'echo "Welcome to gpu2."' 'echo -n "Quota: 91%"' >"$dir/home/$name/.cshrc"
        fi
        if [[ $name == login && -f $RUN/k8s/kubeconfig ]]; then
            install -d -o "$uid" -g "$uid" "$dir/home/$name/.kube"
            "$TOOLS/kubectl" --kubeconfig "$RUN/k8s/kubeconfig" config view --raw --flatten |
                install -o "$uid" -m 600 /dev/stdin "$dir/home/$name/.kube/config"
        fi
        echo "$name-user:*:$uid:$uid::$dir/home/$name:$shell" >>"$dir/passwd"
        echo "$name-user:x:$uid:" >>"$dir/group"
    done
    for file in passwd group; do
        inside mountpoint -q "/etc/$file" || inside mount --bind "$dir/$file" "/etc/$file"
    done
}

write_ssh_client_files() {
    local dir=$RUN/ssh index
    echo "testbed $(cat "$dir/keys/host.pub")" >"$dir/known_hosts"
    {
        for index in "${!SSH_HOSTS[@]}"; do
            printf 'Host %s\n    User %s-user\n    Port %s\n' \
                "${SSH_HOSTS[index]}" "${SSH_HOSTS[index]}" $((SSH_FIRST_PORT + index))
        done
        cat <<END
Host inner
    ProxyJump gpu1
Host *
    HostName 127.0.0.1
    HostKeyAlias testbed
    UserKnownHostsFile $dir/known_hosts
    GlobalKnownHostsFile /dev/null
    StrictHostKeyChecking yes
    IdentityFile $dir/keys/user
    IdentitiesOnly yes
    IdentityAgent none
    # Any other name reaches nothing, since no server has this port.
    Port $((SSH_FIRST_PORT + ${#SSH_HOSTS[@]}))
END
    } >"$dir/config"
    printf '#!/bin/sh\nexec /usr/bin/ssh -F %q "$@"\n' "$dir/config" >"$dir/bin/ssh"
    chmod +x "$dir/bin/ssh"
}

# up_ssh_host NAME PORT
up_ssh_host() {
    local name=$1 port=$2 dir=$RUN/ssh path=/usr/bin:/bin
    local visible=("$dir/home/$name" "$dir/keys" "$dir/shared")
    case $name in
    gpu2) visible+=("$CACHE/host-python") path=$CACHE/host-python/bin:$path ;;
    login) mkdir -p "$RUN/slurm" && visible+=("$RUN/slurm") ;;
    esac
    cat >"$dir/keys/$name.conf" <<END
ListenAddress 127.0.0.1:$port
HostKey $dir/keys/host
AuthorizedKeysFile $dir/keys/user.pub
AllowUsers $name-user
StrictModes no
PasswordAuthentication no
KbdInteractiveAuthentication no
PidFile none
MaxStartups 100
SetEnv PATH=$path SLURM_CONF=$RUN/slurm/slurm.conf
# With this a test can give itself a home of its own, and pass its jobs what they need.
AcceptEnv CALIBAN_HOME CUDA_VISIBLE_DEVICES EVIDENCE JOB_LOG PIP_* UV_*
END
    mkdir -p "$dir/root/$name"
    daemon "sshd-$name" unshare --mount --uts --pid --fork --kill-child bash -euc \
        "$(declare -f enter_ssh_host); enter_ssh_host \"\$@\"" - \
        "$name" "$dir/root/$name" "$dir/keys/$name.conf" "${visible[@]}"
    await "sshd-$name" listening_inside "$port"
    [[ $name == inner ]] || forward "sshd-$name" "$port"
    await "sshd-$name" "$dir/bin/ssh" "$name" true
}

# enter_ssh_host NAME ROOT CONFIG FOLDER...: runs in the host's namespaces, and becomes its init.
enter_ssh_host() {
    local name=$1 root=$2 config=$3 path
    shift 3
    hostname "$name"
    mount -t tmpfs -o mode=755 tmpfs "$root"
    for path in /usr /etc /dev /sys "$@"; do
        mkdir -p "$root$path"
        mount --rbind "$path" "$root$path"
    done
    for path in /bin /sbin /lib*; do cp -P "$path" "$root"; done # these are links into /usr
    mount -t tmpfs tmpfs "$root/usr/local"
    mkdir -p "$root"/{proc,run/sshd,old}
    mkdir -m 1777 "$root/tmp"
    mount -t proc proc "$root/proc"
    cd "$root" || exit
    pivot_root . old
    umount --lazy /old
    exec catatonit -- /usr/sbin/sshd -D -e -f "$config"
}
