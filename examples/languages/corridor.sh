#!/usr/bin/env bash
# Learns to walk from cell 0 to cell 4, with curl and jq. Run: bash corridor.sh
set -euo pipefail

agent="${TABQ_URL:-http://127.0.0.1:8700}/v1/agents/corridor:curl"
reply=$(mktemp)
trap 'rm "$reply"' EXIT

# send_request METHOD PATH BODY leaves the answer in the file $reply, which curl empties before each attempt.
send_request() {
  local key status
  key=$(od -An -N16 -tx1 /dev/urandom | tr -d ' \n') # one key for every attempt, so a step is learned once
  status=$(curl -sS --max-time 10 --retry 10 --retry-delay 1 --retry-all-errors -o "$reply" -w '%{http_code}' \
    -X "$1" -H "Authorization: Bearer ${TABQ_TOKEN:-}" -H "Idempotency-Key: $key" -d "$3" "$agent$2")
  ((status < 300)) || { cat "$reply" >&2; exit 1; }
}

get_mask() { if (($1 > 0)); then echo '[true, true]'; else echo '[false, true]'; fi; }

send_request PUT "" '{"actions": ["left", "right"], "alpha": 1, "epsilon": 0.1, "gamma": 0.9}'
steps=0
for _ in {1..20}; do
  cell=0 moves=0 terminated=false truncated=false
  send_request POST /act "{\"state\": $cell, \"mask\": $(get_mask $cell)}"
  action=$(jq -r .action "$reply")
  until $terminated || $truncated; do
    if [ "$action" = right ]; then next=$((cell + 1)); else next=$((cell - 1)); fi
    if ((next == 4)); then terminated=true; fi
    if ((++moves == 10)); then truncated=true; fi
    send_request POST /step "{\"state\": $cell, \"action\": \"$action\", \"reward\": -0.03125, \"next_state\": $next,
      \"next_mask\": $(get_mask $next), \"terminated\": $terminated, \"truncated\": $truncated}"
    cell=$next action=$(jq -r .next_action "$reply")
  done
  steps=$((steps + moves))
done
echo "Learned from $steps steps."
