// The services that the server offers. Each adds its methods to the routes; what it is given must outlive them.
#pragma once

#include "server/backend.h"
#include "server/rpc/call.h"
#include "server/services/exchange.h"

namespace aftermath::server {

// aftermath.v1.PostProcess: each method that has an operator of its name, Stream, RegisterRegion and Info.
void AddOperators(Routes& routes, const Resources& resources);
void AddRegions(Routes& routes, RegionRegistry& registry);
void AddInfo(Routes& routes, const Resources& resources, const Backend& backend);

// These two describe the services that are in the routes already, and themselves.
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
