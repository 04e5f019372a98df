// The typed API, aftermath.v1.PostProcess.
#pragma once

#include <string>

#include "proto/wire/schema.h"
#include "server/frontends/call.h"
#include "server/pipeline/pipeline.h"

namespace aftermath::server::typed {

// The parts of the service: a method for each operator; Stream; the methods for regions; Info.
void AddOperators(Routes& routes, Pipeline& pipeline);
void AddStream(Routes& routes, Pipeline& pipeline);
void AddRegions(Routes& routes, RegionRegistry& registry);
void AddInfo(Routes& routes, const Pipeline& pipeline);

// The pipeline must outlive the routes.
inline void AddService(Routes& routes, Pipeline& pipeline) {
  AddOperators(routes, pipeline);
  AddStream(routes, pipeline);
  AddRegions(routes, pipeline.regions);
  AddInfo(routes, pipeline);
}

inline std::string MethodPath(const char* method) {
  return wire::MethodPath(*wire::Service().FindMethodByName(method));
}

}  // namespace aftermath::server::typed
