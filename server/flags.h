#pragma once

#include <optional>

#include "server/base/config.h"

namespace aftermath::server {

// Reads the command line and the AFTERMATH_* variables. Returns nothing after printing --help or --version, and throws
// an error that names the flag if one is wrong.
std::optional<Config> ParseFlags(int argc, char** argv);

}  // namespace aftermath::server
