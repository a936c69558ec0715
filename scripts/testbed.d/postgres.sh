# shellcheck shell=bash
# A throwaway PostgreSQL server, and PgBouncer in front of it.

up_postgres() {
    local bin data=/run/testbed-postgres # inside the sandbox, where its user can always reach it
    local as_postgres=(setpriv --reuid postgres --regid postgres --init-groups env -C /)
    bin=$(printf '%s\n' /usr/lib/postgresql/*/bin | sort -V | tail -n 1)
    if ! inside test -f "$data/PG_VERSION"; then
        inside install -d -o postgres -g postgres "$data"
        inside "${as_postgres[@]}" "$bin/initdb" -D "$data" -A trust -E UTF8 --no-locale --no-sync \
            >"$LOG/initdb.log"
    fi
    daemon postgres "${as_postgres[@]}" "$bin/postgres" -D "$data" -F -h 127.0.0.1 -p "$PG_PORT" -k ''
    forward postgres "$PG_PORT"
    await postgres "$bin/pg_isready" -h 127.0.0.1 -p "$PG_PORT"

    # Each transaction may get another connection to the server, as with most hosted databases.
    echo '"postgres" ""' >"$RUN/pgbouncer-users"
    cat >"$RUN/pgbouncer.ini" <<END
[databases]
* = host=127.0.0.1 port=$PG_PORT
[pgbouncer]
listen_addr = 127.0.0.1
listen_port = $PGBOUNCER_PORT
unix_socket_dir =
auth_type = trust
auth_file = $RUN/pgbouncer-users
pool_mode = transaction
server_round_robin = 1
END
    daemon pgbouncer pgbouncer --user postgres "$RUN/pgbouncer.ini"
    forward pgbouncer "$PGBOUNCER_PORT"
    await pgbouncer "$bin/pg_isready" -h 127.0.0.1 -p "$PGBOUNCER_PORT" -U postgres
}
