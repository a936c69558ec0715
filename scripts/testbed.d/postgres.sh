# shellcheck shell=bash
# A throwaway PostgreSQL server.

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
}
