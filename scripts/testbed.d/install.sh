# shellcheck shell=bash
# Installs the packages, and builds what the services start from.

APT_PACKAGES=(
    ca-certificates curl iproute2 iptables openssl procps python3 socat catatonit mmdebstrap
    docker.io containerd runc docker-registry apache2-utils podman buildah uidmap
    etcd-server containernetworking-plugins
    munge slurmctld slurmd slurm-client slurmdbd mariadb-server-core mariadb-client-core
    postgresql pgbouncer chromium dpkg-dev make tmux jq sshfs openssh-sftp-server
)
CONDA_PACKAGES=(
    # Later kubelets are announced to drop cgroup v1 and containerd 1.x.
    kubernetes-server=1.34 kubernetes-node=1.34 kubernetes-client=1.34
    coredns docker-buildx micromamba
)
# Environment managers for jobs to run through. They bring a Python, so they are kept off the PATH.
MANAGER_PACKAGES=(conda pixi poetry uv python=3.11)
# Builds have no network, so what they install is fetched now. The base image has Python 3.11.
WHEELS=(setuptools wheel uv notebook obstore)
WHEELS+=(kubernetes==35.0.0) # the oldest client that Caliban declares
TENSORFLOW=tensorflow-cpu==2.21.0

install_packages() {
    local package missing=()
    for package in "${APT_PACKAGES[@]}" "${SSH_APT_PACKAGES[@]}"; do
        [[ $(dpkg-query -Wf '${db:Status-Status}' "$package" 2>/dev/null) == installed ]] ||
            missing+=("$package")
    done
    ((${#missing[@]})) || return 0
    # Debian starts a daemon when its package is installed, unless policy-rc.d says no.
    if [[ ! -e /usr/sbin/policy-rc.d ]]; then
        printf '#!/bin/sh\nexit 101\n' >/usr/sbin/policy-rc.d
        chmod +x /usr/sbin/policy-rc.d
        trap 'rm -f /usr/sbin/policy-rc.d' EXIT
    fi
    log "installing ${missing[*]}"
    apt-get update -qq
    DEBIAN_FRONTEND=noninteractive apt-get -o DPkg::Lock::Timeout=300 install -y -qq \
        --no-install-recommends "${missing[@]}" >"$LOG/apt.log"
}

# install_from_conda_forge FOLDER PACKAGE...
install_from_conda_forge() {
    local folder=$CACHE/$1 conda
    shift
    [[ $(cat "$folder.done" 2>/dev/null) == "$*" ]] && return
    conda=$(command -v micromamba || command -v mamba || command -v conda) ||
        die "installing $* needs micromamba, mamba or conda; put one on the PATH"
    log "installing $*"
    rm -rf "$folder"
    "$conda" create -y -q -p "$folder" --override-channels -c conda-forge "$@" >"$LOG/conda.log"
    echo "$*" >"$folder.done"
}

install_tools() {
    install_from_conda_forge tools "${CONDA_PACKAGES[@]}"
    install_from_conda_forge apptainer apptainer
    install_from_conda_forge seaweedfs seaweedfs
    # The tests make a local channel of these packages' archives.
    CONDA_PKGS_DIRS=$CACHE/conda-packages install_from_conda_forge managers "${MANAGER_PACKAGES[@]}"
}

install_wheels() {
    [[ $(cat "$CACHE/wheels.done" 2>/dev/null) == "${WHEELS[*]}" ]] && return
    log "fetching ${WHEELS[*]}"
    python3 -m pip download --dest "$CACHE/wheels" --only-binary :all: --python-version 3.11 \
        "${WHEELS[@]}" >"$LOG/pip.log" 2>&1 || die "pip failed (see $LOG/pip.log)"
    echo "${WHEELS[*]}" >"$CACHE/wheels.done"
}

# TensorFlow is too large to build into an image for a test, so pods mount this folder.
install_tensorflow() {
    [[ $(cat "$CACHE/tensorflow.done" 2>/dev/null) == "$TENSORFLOW" ]] && return
    log "installing $TENSORFLOW"
    rm -rf "$CACHE/tensorflow"
    python3 -m pip install --target "$CACHE/tensorflow" --only-binary :all: --python-version 3.11 \
        --no-compile "$TENSORFLOW" >"$LOG/pip.log" 2>&1 || die "pip failed (see $LOG/pip.log)"
    echo "$TENSORFLOW" >"$CACHE/tensorflow.done"
}

# The Debian archive that this machine's apt uses.
debian_mirror() {
    # shellcheck disable=SC2016 # apt expands $(REPO_URI), not the shell
    apt-get indextargets --format '$(REPO_URI)' "Label: Debian" "Codename: $1" | sort -u | head -n 1
}

# A root filesystem with sh, apt, python and pip: a stand-in for a python:3-slim image.
install_base_image() {
    [[ -f $CACHE/base.tar ]] && return
    local suite
    suite=$(sed -n 's/^VERSION_CODENAME=//p' /etc/os-release)
    [[ -n $(debian_mirror "$suite") ]] || apt-get update -qq
    log "building the base image"
    # shellcheck disable=SC2016 # $1 is the hook's own argument
    unshare --mount mmdebstrap --variant=apt --format=tar \
        --include=python3,python3-pip,python3-venv,python-is-python3 \
        --dpkgopt='force-unsafe-io' \
        --dpkgopt='path-exclude=/usr/share/doc/*' \
        --dpkgopt='path-exclude=/usr/share/man/*' \
        --dpkgopt='path-exclude=/usr/share/locale/*' \
        --customize-hook='rm -f "$1"/usr/lib/python3*/EXTERNALLY-MANAGED' \
        --customize-hook=': >"$1/etc/resolv.conf"; : >"$1/etc/hostname"' \
        "$suite" "$CACHE/base.tar.part" "$(debian_mirror "$suite")" >"$LOG/mmdebstrap.log" 2>&1 ||
        die "mmdebstrap failed (see $LOG/mmdebstrap.log)"
    mv "$CACHE/base.tar.part" "$CACHE/base.tar"
}

# Apptainer can run a plain folder as an image, which needs no FUSE.
install_apptainer_image() {
    [[ -d $CACHE/base-rootfs ]] && return
    rm -rf "$CACHE/base-rootfs.part"
    mkdir "$CACHE/base-rootfs.part"
    tar -C "$CACHE/base-rootfs.part" --exclude './dev/*' -xf "$CACHE/base.tar"
    mv "$CACHE/base-rootfs.part" "$CACHE/base-rootfs"
}

cmd_install() {
    mkdir -p "$CACHE"
    install_packages
    install_tools
    install_wheels
    install_tensorflow
    install_base_image
    install_apptainer_image
    install_ssh
}
