#include "client/operator_call.h"

#include <optional>

#include "client/fork.h"
#include "client/region.h"
#include "client/shrink.h"

namespace aftermath::client {
namespace {

std::vector<Region*> RegionsOf(const Request& request) {
  std::vector<Region*> regions;
  const auto add = [&](const Tensor* tensor) {
    if (tensor != nullptr && tensor->region()) regions.push_back(tensor->region().get());
  };
  for (const auto& [name, value] : request.values()) add(std::get_if<Tensor>(&value));
  for (const auto& [name, buffer] : request.outputs()) add(&buffer);
  return regions;
}

// Registers again the regions that a server took with it when it stopped. Returns whether there were any.
bool RenewRegions(const Request& request, const Deadline& deadline) {
  bool renewed = false;
  for (Region* region : RegionsOf(request)) renewed |= region->Renew(deadline);
  return renewed;
}

Tensor OutsideRegion(const Tensor& tensor) {
  const std::optional<GpuMemory>& gpu = tensor.region()->gpu();
  if (!gpu) return {tensor.dtype(), tensor.shape(), tensor.bytes(), tensor.region()};
  const auto copy = std::make_shared<std::vector<std::byte>>(tensor.bytes().size());
  gpu->CopyTo(*copy);
  return {tensor.dtype(), tensor.shape(), *copy, copy};
}

// The request with ordinary tensors for the inputs whose memory could not be shared. Nothing if there are none.
std::optional<Request> WithUnsharedInputsInline(const Request& request) {
  std::optional<Request> changed;
  for (const auto& [name, value] : request.values()) {
    const auto* tensor = std::get_if<Tensor>(&value);
    if (tensor == nullptr || !tensor->region() || tensor->is_shared()) continue;
    if (!changed) changed = request;
    changed->Set(name, OutsideRegion(*tensor));
  }
  return changed;
}

bool IsRefusal(const Error& error) {
  return error.status() == Status::kInvalidArgument || error.status() == Status::kResourceExhausted;
}

// The server and Encode both say "message" of a request that is too large to be read at all.
bool IsAboutMessageSize(const Error& error) {
  return error.status() == Status::kResourceExhausted &&
         std::string_view(error.what()).find("message") != std::string_view::npos;
}

class OperatorCall {
 public:
  OperatorCall(const Request& request, bool shrink, const Transport& transport)
      : request_(request),
        method_(FindMethod(request.name())),
        response_(NewMessage(*method_.output_type())),
        shrink_(shrink),
        transport_(transport) {}

  // Returns the server's refusal, if it refused. With `every_anchor` a head is sent whole.
  std::optional<Error> Send(bool every_anchor) {
    const std::optional<Request> unshared = WithUnsharedInputsInline(request_);
    const Request& whole = unshared ? *unshared : request_;
    const std::optional<Request> fewer = shrink_ && !every_anchor ? WithFewerAnchors(whole) : std::nullopt;
    left_out_anchors_ = fewer.has_value();
    try {
      transport_(method_, Encode(method_, fewer ? *fewer : whole, shrink_), *response_);
    } catch (const Error& error) {
      if (IsRefusal(error)) return error;
      // The server may still be at work, and must not write over the outputs of a later call.
      for (const auto& [name, buffer] : request_.outputs()) {
        if (buffer.region()) buffer.region()->MarkLost();
      }
      throw;
    }
    return std::nullopt;
  }

  [[nodiscard]] bool left_out_anchors() const { return left_out_anchors_; }
  [[nodiscard]] Outputs outputs() const { return Decode(response_, request_); }

 private:
  const Request& request_;
  const google::protobuf::MethodDescriptor& method_;
  std::shared_ptr<google::protobuf::Message> response_;
  bool shrink_;
  const Transport& transport_;
  bool left_out_anchors_ = false;
};

}  // namespace

Outputs CallOperator(const Request& request, bool shrink, const Deadline& deadline, const Transport& transport) {
  BeginUsingGrpc();
  for (Region* region : RegionsOf(request)) {
    if (region->is_lost()) region->Renew(deadline);
  }
  OperatorCall call(request, shrink, transport);
  std::optional<Error> refusal = call.Send(/*every_anchor=*/false);
  if (refusal && RenewRegions(request, deadline)) refusal = call.Send(/*every_anchor=*/false);
  if (refusal && call.left_out_anchors()) {
    // A refusal should speak of the head that the caller passed, unless the server cannot take that at all.
    std::optional<Error> of_whole = call.Send(/*every_anchor=*/true);
    if (!of_whole || !IsAboutMessageSize(*of_whole)) refusal = std::move(of_whole);
  }
  if (refusal) throw Error(*refusal);
  return call.outputs();
}

}  // namespace aftermath::client
