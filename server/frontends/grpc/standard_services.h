// gRPC's health and reflection services. Each describes the services that are in the routes already, and itself.
#pragma once

#include <string>
#include <vector>

#include "server/frontends/call.h"

namespace aftermath::server {

void AddHealth(Routes& routes);
void AddReflection(Routes& routes);

// The full names of the services that have a route.
inline std::vector<std::string> ServiceNames(const Routes& routes) {
  std::vector<std::string> names;
  for (const auto& [method, route] : routes) {
    std::string name = method.substr(1, method.rfind('/') - 1);
    if (names.empty() || names.back() != name) names.push_back(std::move(name));
  }
  return names;
}

}  // namespace aftermath::server
