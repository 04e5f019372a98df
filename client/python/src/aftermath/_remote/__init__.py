"""The back end that has a server run the operators. Only this package and `tls` import gRPC or protobuf."""
