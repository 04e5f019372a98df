// inference.GRPCInferenceService: the Open Inference Protocol with Triton's extensions.
#pragma once

#include <functional>
#include <memory>
#include <string>
#include <string_view>
#include <utility>

#include "server/models.h"
#include "server/rpc/call.h"
#include "server/rpc/messages.h"
#include "server/services/exchange.h"

namespace aftermath::server::oip {

inline constexpr const char* kModelVersion = "1";

inline bool IsVersion(std::string_view version) { return version.empty() || version == kModelVersion; }

// The resources must outlive the routes.
void AddService(Routes& routes, const Resources& resources);

// Its parts.
void AddMetadata(Routes& routes, const Models& models);
void AddInference(Routes& routes, const Resources& resources);
void AddSharedMemory(Routes& routes, RegionRegistry& regions, int gpu);

// Throws NOT_FOUND if there is no such model or version.
const Model& FindModel(const Models& models, std::string_view name, std::string_view version);

inline std::string MethodPath(std::string_view method) {
  return std::string("/inference.GRPCInferenceService/").append(method);
}

// Adds the method that a small `Request` is named after. What `answer` throws fails the call.
Route& AddMethod(Routes& routes, const google::protobuf::Descriptor& request,
                 std::function<grpc::ByteBuffer(const grpc::ByteBuffer& request, const Call& call)> answer);

template <class Request, class Response, class Answer>
Route& AddMethod(Routes& routes, const Answer& answer) {
  return AddMethod(routes, *Request::descriptor(), [answer](const grpc::ByteBuffer& message, const Call& call) {
    Request request;
    Parse(message, request);
    Response response;
    answer(request, response, call);
    return Serialize(response);
  });
}

}  // namespace aftermath::server::oip
