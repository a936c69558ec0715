# shellcheck shell=bash
# A Slurm cluster of one node, with accounting.

SLURM_GPU_TYPE=nvidia_h100-1g.10gb # spelt as only a site would

slurm_node_is_up() { [[ $(SLURM_CONF=$RUN/slurm/slurm.conf sinfo -ho %t) =~ ^(idle|mix|alloc)$ ]]; }

# sacct reads from slurmdbd, which stores only in MySQL or MariaDB.
up_slurm_accounting() {
    local dir=$RUN/slurm
    mkdir -p "$dir/db"
    (umask 077 && cat >"$dir/slurmdbd.conf") <<END
AuthType=auth/munge
AuthInfo=socket=$dir/munge.sock
DbdHost=localhost
DbdPort=$SLURMDBD_PORT
SlurmUser=root
PidFile=$dir/slurmdbd.pid
StorageType=accounting_storage/mysql
StorageHost=127.0.0.1
StorageUser=root
END
    # slurmdbd works out inherited limits with stored procedures, which need the system tables.
    [[ -d $dir/db/mysql ]] ||
        mariadb-install-db --no-defaults --user=root --datadir="$dir/db" --skip-test-db \
            >"$LOG/mariadb-install.log" 2>&1
    daemon mariadb mariadbd --no-defaults --user root --datadir "$dir/db" --socket "$dir/db.sock" \
        --bind-address 127.0.0.1 --skip-grant-tables --innodb-flush-log-at-trx-commit=0
    await mariadb mariadb --no-defaults -S "$dir/db.sock" -e 'select 1'
    daemon slurmdbd env SLURM_CONF="$dir/slurm.conf" slurmdbd -D
    forward slurmdbd "$SLURMDBD_PORT"
    await slurmdbd listening_inside "$SLURMDBD_PORT"
}

slurm_accounts() { SLURM_CONF=$RUN/slurm/slurm.conf sacctmgr --immediate --noheader "$@"; }

# add_slurm_user NAME: where limits are enforced, only users with an account may submit jobs.
add_slurm_user() {
    [[ -n $(slurm_accounts list user "$1") ]] || slurm_accounts add user "$1" Account=root >/dev/null
}

# The QOS `short` refuses a job of more than a minute, and `one` takes one job at a time.
add_slurm_limits() {
    [[ -z $(slurm_accounts list qos short) ]] || return 0
    slurm_accounts add qos short MaxWall=1 Flags=DenyOnLimit >/dev/null
    slurm_accounts add qos one MaxSubmitJobsPerUser=1 >/dev/null
    slurm_accounts modify user root set QOS=normal,short,one DefaultQOS=normal >/dev/null
}

up_slurm() {
    local dir=$RUN/slurm
    mkdir -p "$dir"/{state,spool}
    [[ -f $dir/munge.key ]] || (umask 077 && openssl rand -out "$dir/munge.key" 128)
    cat >"$dir/slurm.conf" <<END
ClusterName=testbed
SlurmctldHost=$NODE(127.0.0.1)
SlurmctldPort=$SLURM_PORT
SlurmUser=root
AuthType=auth/munge
AuthInfo=socket=$dir/munge.sock
StateSaveLocation=$dir/state
SlurmdSpoolDir=$dir/spool
SlurmctldPidFile=$dir/slurmctld.pid
SlurmdPidFile=$dir/slurmd.pid
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
MailProg=/bin/true
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SchedulerParameters=batch_sched_delay=0,sched_min_interval=0,sched_interval=1,max_array_tasks=50
SlurmdParameters=config_overrides
AccountingStorageType=accounting_storage/slurmdbd
AccountingStorageHost=127.0.0.1
AccountingStoragePort=$SLURMDBD_PORT
AccountingStoragePass=$dir/munge.sock
AccountingStorageEnforce=limits,qos
GresTypes=gpu
ReturnToService=2
KillWait=5
NodeName=$NODE NodeAddr=127.0.0.1 CPUs=4 RealMemory=4096 TmpDisk=1024 Gres=gpu:$SLURM_GPU_TYPE:2
PartitionName=main Nodes=ALL Default=YES MaxTime=INFINITE State=UP
END
    # The GPUs are only advertised. Slurm wants a device file for each.
    mkdir -p "$dir/gpus"
    [[ -e $dir/gpus/1 ]] || { mknod "$dir/gpus/0" c 1 3 && mknod "$dir/gpus/1" c 1 5; }
    echo "Name=gpu Type=$SLURM_GPU_TYPE File=$dir/gpus/[0-1]" >"$dir/gres.conf"
    daemon munged munged --foreground --force --key-file "$dir/munge.key" --socket "$dir/munge.sock" \
        --pid-file "$dir/munged.pid" --seed-file "$dir/munged.seed"
    await munged munge -n -S "$dir/munge.sock"
    up_slurm_accounting
    daemon slurmctld env SLURM_CONF="$dir/slurm.conf" slurmctld -D
    forward slurmctld "$SLURM_PORT"
    await slurmctld listening_inside "$SLURM_PORT"
    daemon slurmd env SLURM_CONF="$dir/slurm.conf" slurmd -D
    await slurmd slurm_node_is_up
    add_slurm_limits
}
