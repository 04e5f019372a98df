#pragma once

#include <string>
#include <vector>

namespace aftermath::bench {

// The floor under any gRPC service: answers a call of any method with an empty message, without looking at it.
[[noreturn]] void ServeEmpty(const std::vector<std::string>& addresses);

}  // namespace aftermath::bench
