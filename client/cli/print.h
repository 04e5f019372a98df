// Results as text.
#pragma once

#include <string>

#include "client/cli/class_names.h"
#include "client/client.h"

namespace aftermath::cli {

// A row for each detection or segment, and a summary of every other output.
std::string FormatTable(const client::Outputs& outputs, const ClassNames& names);
// One object of nested arrays. Floats read back exactly; as in protobuf's JSON, those that are not finite are strings.
std::string FormatJson(const client::Outputs& outputs);

std::string FormatTable(const client::ServerInfo& info);
std::string FormatJson(const client::ServerInfo& info);

}  // namespace aftermath::cli
