// What the subcommands do, once their options are parsed. Each throws with a message for the user.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "client/client.h"
#include "client/schema.h"

namespace aftermath::cli {

struct Invocation {
  std::map<std::string, std::string> fields;  // Each option's text, under the name of its field.
  std::vector<std::string> files;
  std::vector<std::string> outputs;
  std::vector<std::string> images;
  std::string draw;
  std::string names;
  bool ignore_orientation = false;
  bool json = false;
};

// Writes the files that were asked for, and returns what to print.
std::string RunOperator(const client::Client& client, const client::Operator& op, const Invocation& invocation);

}  // namespace aftermath::cli
