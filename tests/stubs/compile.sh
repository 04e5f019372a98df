#!/usr/bin/env bash
# Generates Go and Java stubs from the API's .proto files, as a user would, and compiles them. The compilers, plugins
# and libraries are Debian's or Ubuntu's: `make test-stubs` installs them.
set -euo pipefail
cd "$(dirname "$0")/../../proto"
export PATH=/usr/bin:$PATH # Generated code needs libraries of its protoc's version.
out=$(mktemp -d)
trap 'rm -rf "$out"' EXIT
protos=(aftermath/v1/*.proto inference/*.proto)

mkdir -p "$out"/{go/src,java,classes}
protoc --go_out="$out/go/src" --go-grpc_out="$out/go/src" "${protos[@]}" grpc/*/v1/*.proto
rm -r "$out/go/src/google.golang.org" # Health and reflection are part of Go's gRPC library.
GO111MODULE=off CGO_ENABLED=0 GOPATH=$out/go:/usr/share/gocode go build aftermath/v1 aftermath/inference
grep --quiet 'func NewPostProcessClient' "$out/go/src/aftermath/v1/service_grpc.pb.go"
echo "The Go stubs compile"

protoc --plugin=protoc-gen-grpc-java=/usr/bin/grpc_java_plugin --java_out="$out/java" --grpc-java_out="$out/java" \
  "${protos[@]}" grpc/*/v1/*.proto
jars=(/usr/share/java/{protobuf,guava,grpc-api,grpc-stub,grpc-protobuf,geronimo-annotation-1.3-spec}.jar)
find "$out/java" -name '*.java' -exec javac -d "$out/classes" -classpath "$(IFS=: && echo "${jars[*]}")" {} +
test -f "$out/classes/aftermath/v1/PostProcessGrpc.class" -a -f "$out/classes/aftermath/v1/DetectRequest.class"
echo "The Java stubs compile"
