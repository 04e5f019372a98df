#pragma once

#include <string>
#include <vector>

namespace aftermath::bench {

// The floor under any gRPC service: answers each message of any method with an empty one, without looking at it.
[[noreturn]] void ServeEmpty(const std::vector<std::string>& addresses);

}  // namespace aftermath::bench
