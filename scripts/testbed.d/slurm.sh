# shellcheck shell=bash
# A Slurm cluster of one node, with accounting.

slurm_node_is_up() { [[ $(SLURM_CONF=$RUN/slurm/slurm.conf sinfo -ho %t) =~ ^(idle|mix|alloc)$ ]]; }

# sacct reads from slurmdbd, which stores only in MySQL or MariaDB.
up_slurm_accounting() {
    local s=$RUN/slurm
    mkdir -p "$s/db"
    (umask 077 && cat >"$s/slurmdbd.conf") <<END
AuthType=auth/munge
AuthInfo=socket=$s/munge.sock
DbdHost=localhost
DbdPort=$SLURMDBD_PORT
SlurmUser=root
PidFile=$s/slurmdbd.pid
StorageType=accounting_storage/mysql
StorageHost=127.0.0.1
StorageUser=root
END
    daemon mariadb mariadbd --no-defaults --user root --datadir "$s/db" --socket "$s/db.sock" \
        --bind-address 127.0.0.1 --skip-grant-tables --innodb-flush-log-at-trx-commit=0
    await mariadb mariadb --no-defaults -S "$s/db.sock" -e 'select 1'
    daemon slurmdbd env SLURM_CONF="$s/slurm.conf" slurmdbd -D
    forward slurmdbd "$SLURMDBD_PORT"
    await slurmdbd listening_inside "$SLURMDBD_PORT"
}

up_slurm() {
    local s=$RUN/slurm
    mkdir -p "$s"/{state,spool}
    [[ -f $s/munge.key ]] || (umask 077 && openssl rand -out "$s/munge.key" 128)
    cat >"$s/slurm.conf" <<END
ClusterName=testbed
SlurmctldHost=$NODE(127.0.0.1)
SlurmctldPort=$SLURM_PORT
SlurmUser=root
AuthType=auth/munge
AuthInfo=socket=$s/munge.sock
StateSaveLocation=$s/state
SlurmdSpoolDir=$s/spool
SlurmctldPidFile=$s/slurmctld.pid
SlurmdPidFile=$s/slurmd.pid
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
MailProg=/bin/true
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SchedulerParameters=batch_sched_delay=0,sched_min_interval=0,sched_interval=1
SlurmdParameters=config_overrides
AccountingStorageType=accounting_storage/slurmdbd
AccountingStorageHost=127.0.0.1
AccountingStoragePort=$SLURMDBD_PORT
AccountingStoragePass=$s/munge.sock
ReturnToService=2
KillWait=5
NodeName=$NODE NodeAddr=127.0.0.1 CPUs=4 RealMemory=4096
PartitionName=main Nodes=ALL Default=YES MaxTime=INFINITE State=UP
END
    daemon munged munged --foreground --force --key-file "$s/munge.key" --socket "$s/munge.sock" \
        --pid-file "$s/munged.pid" --seed-file "$s/munged.seed"
    await munged munge -n -S "$s/munge.sock"
    up_slurm_accounting
    daemon slurmctld env SLURM_CONF="$s/slurm.conf" slurmctld -D
    forward slurmctld "$SLURM_PORT"
    await slurmctld listening_inside "$SLURM_PORT"
    daemon slurmd env SLURM_CONF="$s/slurm.conf" slurmd -D
    await slurmd slurm_node_is_up
}
