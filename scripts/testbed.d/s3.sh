# shellcheck shell=bash
# An S3 server, SeaweedFS, with one bucket. Pods reach it at the node's address.

S3_PORT=$((REGISTRY_PORT + 7))
S3_BUCKET=lab
S3_LOGIN=member:not-a-secret
S3_READER_LOGIN=reader:not-a-secret-either

up_s3() {
    local weed=$CACHE/seaweedfs/bin/weed
    mkdir -p "$RUN/s3"
    cat >"$RUN/s3.json" <<END
{"identities": [
  {"name": "member", "actions": ["Admin", "Read", "Write", "List"],
   "credentials": [{"accessKey": "${S3_LOGIN%:*}", "secretKey": "${S3_LOGIN#*:}"}]},
  {"name": "reader", "actions": ["Read", "List"],
   "credentials": [{"accessKey": "${S3_READER_LOGIN%:*}", "secretKey": "${S3_READER_LOGIN#*:}"}]}
]}
END
    # Its other ports exist only inside the sandbox.
    daemon s3 "$weed" server -dir "$RUN/s3" -ip 127.0.0.1 -ip.bind 0.0.0.0 -master.telemetry=false \
        -master.volumeSizeLimitMB 1000 -volume.max 50 -volume.port 8380 -filer.port 8381 \
        -s3 -s3.port "$S3_PORT" -s3.port.iceberg 0 -s3.config "$RUN/s3.json"
    forward s3 "$S3_PORT"
    await s3 s3_is_writable
}

s3_is_writable() {
    local put=(curl -sS --noproxy '*' --max-time 20 --aws-sigv4 aws:amz:us-east-1:s3
        --user "$S3_LOGIN" --header 'x-amz-content-sha256: UNSIGNED-PAYLOAD' --request PUT)
    "${put[@]}" "http://127.0.0.1:$S3_PORT/$S3_BUCKET" # It may exist already.
    "${put[@]}" --fail --data ready "http://127.0.0.1:$S3_PORT/$S3_BUCKET/ready"
}
