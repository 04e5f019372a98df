// inference.GRPCInferenceService: the Open Inference Protocol with Triton's extensions.
#pragma once

#include <google/protobuf/descriptor.h>

#include <functional>
#include <memory>
#include <string>
#include <string_view>
#include <utility>

#include "server/frontends/codec/messages.h"
#include "server/frontends/operator_calls.h"
#include "server/pipeline/models.h"

namespace aftermath::server::open_inference {

inline constexpr const char* kModelVersion = "1";

inline bool IsVersion(std::string_view version) { return version.empty() || version == kModelVersion; }

// The pipeline must outlive the routes.
void AddService(Routes& routes, Pipeline& pipeline);

// The parts of the service.
void AddMetadata(Routes& routes, const Models& models);
void AddInference(Routes& routes, Pipeline& pipeline);
void AddSharedMemory(Routes& routes, RegionRegistry& regions, int gpu);

// Throws NOT_FOUND if there is no such model or version.
const Model& FindModel(const Models& models, std::string_view name, std::string_view version);

inline std::string MethodPath(std::string_view method) {
  return std::string("/inference.GRPCInferenceService/").append(method);
}

// The path of the method whose request has this type, such as ServerLive for ServerLiveRequest.
std::string MethodPathOf(const google::protobuf::Descriptor& request);

// Adds a method with a small request. `answer` fills in the response, or throws to fail the call.
template <class Request, class Response, class Answer>
Route& AddMethod(Routes& routes, const Answer& answer) {
  return routes[MethodPathOf(*Request::descriptor())] =
             SimpleRoute([answer](const ReceivedMessage& message, Call& call) {
               Request request;
               Parse(message, request);
               Response response;
               answer(request, response, call);
               call.Reply(Serialize(response));
             });
}

}  // namespace aftermath::server::open_inference
