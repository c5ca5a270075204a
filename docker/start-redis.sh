#!/bin/sh
# Starts a durable Redis in the working directory, also after a crash that tore its last write.
# Every write is on disk before it is acknowledged, and a full Redis refuses writes rather than evict tables.
set -- --appendonly yes --appendfsync always --save "" --maxmemory-policy noeviction --aof-load-truncated yes "$@"

# Loading a torn file removes the partial command but leaves its transaction open, so a later write would complete
# half a commit. A second load removes the rest, provided that no client could write in between.
manifest=appendonlydir/appendonly.aof.manifest
if [ -e $manifest ] && ! redis-check-aof $manifest; then
  redis-server "$@" --port 0 --unixsocket repair.sock &
  until redis-cli -s repair.sock ping 2>/dev/null | grep -q PONG; do
    kill -0 $! 2>/dev/null || exit 1 # any other damage needs a person
    sleep 0.1
  done
  kill $!
  wait $!
fi
exec redis-server "$@"
