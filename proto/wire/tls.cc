#include "proto/wire/tls.h"

#include <grpcpp/security/credentials.h>
#include <grpcpp/security/server_credentials.h>
#include <openssl/crypto.h>
#include <openssl/err.h>
#include <openssl/ssl.h>

#include <cerrno>
#include <cstring>
#include <fstream>
#include <stdexcept>

// The calls that replace these are not in Debian 12's gRPC.
#pragma GCC diagnostic ignored "-Wdeprecated-declarations"

namespace aftermath::wire {
namespace {

using Watcher = grpc::experimental::FileWatcherCertificateProvider;

constexpr unsigned kReloadSeconds = 1;

// Otherwise OpenSSL frees its state at exit, while gRPC's detached threads free their share of it. Only the first call
// into OpenSSL can say so, hence before main().
[[gnu::constructor]] void KeepOpenSslThroughExit() { OPENSSL_init_crypto(OPENSSL_INIT_NO_ATEXIT, nullptr); }

template <class Load>
void CheckFile(const std::string& role, const std::string& path, const std::string& expected, const Load& load) {
  if (path.empty()) return;
  const std::string subject = "the TLS " + role + " " + path + ": ";
  if (!std::ifstream(path)) throw std::invalid_argument(subject + std::strerror(errno));
  const bool usable = load(path.c_str());
  ERR_clear_error();
  if (!usable) throw std::invalid_argument(subject + "expected " + expected);
}

std::shared_ptr<Watcher> Watch(const TlsFiles& files) {
  return std::make_shared<Watcher>(files.key, files.cert, files.ca, kReloadSeconds);
}

void Use(const TlsFiles& files, grpc::experimental::TlsCredentialsOptions& options) {
  if (!files.ca.empty()) options.watch_root_certs();
  if (!files.cert.empty()) options.watch_identity_key_cert_pairs();
}

}  // namespace

void TlsFiles::Check() const {
  if (cert.empty() != key.empty()) {
    throw std::invalid_argument("got only one of a TLS certificate and its key; expected both");
  }
  const std::unique_ptr<SSL_CTX, void (*)(SSL_CTX*)> owner(SSL_CTX_new(TLS_method()), SSL_CTX_free);
  SSL_CTX* context = owner.get();
  // Otherwise OpenSSL asks the terminal for a password.
  SSL_CTX_set_default_passwd_cb(context, [](char*, int, int, void*) { return 0; });
  CheckFile("authority", ca, "certificates in PEM form",
            [&](const char* path) { return SSL_CTX_load_verify_locations(context, path, nullptr) == 1; });
  CheckFile("certificate", cert, "a certificate in PEM form",
            [&](const char* path) { return SSL_CTX_use_certificate_chain_file(context, path) == 1; });
  CheckFile("key", key, "the key of " + cert + ", in PEM form and without a password", [&](const char* path) {
    return SSL_CTX_use_PrivateKey_file(context, path, SSL_FILETYPE_PEM) == 1 && SSL_CTX_check_private_key(context) == 1;
  });
}

std::shared_ptr<grpc::ServerCredentials> ServerTls(const TlsFiles& files) {
  grpc::experimental::TlsServerCredentialsOptions options(Watch(files));
  Use(files, options);
  options.set_cert_request_type(files.ca.empty() ? GRPC_SSL_DONT_REQUEST_CLIENT_CERTIFICATE
                                                 : GRPC_SSL_REQUEST_AND_REQUIRE_CLIENT_CERTIFICATE_AND_VERIFY);
  return grpc::experimental::TlsServerCredentials(options);
}

std::shared_ptr<grpc::ChannelCredentials> ClientTls(const TlsFiles& files) {
  if (files.ca.empty() && files.cert.empty()) return grpc::SslCredentials({});
  grpc::experimental::TlsChannelCredentialsOptions options;
  options.set_certificate_provider(Watch(files));
  Use(files, options);
  return grpc::experimental::TlsCredentials(options);
}

}  // namespace aftermath::wire
