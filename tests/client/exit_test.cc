// A program that used the library may exit while gRPC's own threads still run.
#include <gtest/gtest.h>
#include <openssl/rand.h>

#include <cstdlib>

#include "client/client.h"

namespace aftermath::client {
namespace {

bool OpenSslWorks() {
  unsigned char byte = 0;
  return RAND_bytes(&byte, 1) == 1;
}

// Handlers run in reverse order, so this one runs after any of OpenSSL's.
[[noreturn]] void UseOpenSslAndExit() {
  std::atexit([] { std::_Exit(OpenSslWorks() ? EXIT_SUCCESS : EXIT_FAILURE); });
  // As a program may do, through another library, before it makes a client.
  if (OpenSslWorks()) const Client client("localhost:1", {.tls = Tls{}});
  std::exit(EXIT_FAILURE);
}

TEST(ExitDeathTest, OpenSslOutlivesTheThreadsOfGrpc) {
  GTEST_FLAG_SET(death_test_style, "threadsafe");  // A new process, in which OpenSSL has not been used.
  EXPECT_EXIT(UseOpenSslAndExit(), testing::ExitedWithCode(EXIT_SUCCESS), "");
}

}  // namespace
}  // namespace aftermath::client
