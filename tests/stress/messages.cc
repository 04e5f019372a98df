#include "tests/stress/messages.h"

#include <algorithm>
#include <cmath>
#include <stdexcept>

#include "tests/support/workloads.h"

namespace aftermath::test {

Request With(Request request, const Parameters& parameters, const Tensors& inputs) {
  for (const auto& [name, value] : parameters) request.parameters[name] = value;
  for (const auto& [name, value] : inputs) request.inputs[name] = value;
  return request;
}

Tensor Repeated(int64_t rows, const std::vector<float>& row) {
  std::vector<float> values;
  for (int64_t i = 0; i < rows; ++i) values.insert(values.end(), row.begin(), row.end());
  return Floats({rows, std::ssize(row)}, values);
}

std::string Uniform(const Shape& shape, int64_t value, const std::string& dtype) {
  return fmt::format("{{ dtype: {} shape: {} runs {{ values: {} lengths: {} }} }}", dtype, shape.ToString(), value,
                     shape.elements());
}

Message MergeOfRuns(int64_t side, const std::string& encoding) {
  return FromText("PanopticMerge", fmt::format("semantic {0} instance {0} thing_ids: 7 output_encoding: {1}",
                                               Uniform({side, side}, 7), encoding));
}

Message MessageOfSize(int64_t bytes) {
  constexpr int64_t kClasses = 60;
  constexpr int64_t kAnchorBytes = (4 + kClasses) * sizeof(float);
  const int64_t anchors = bytes / kAnchorBytes - 1;
  Request request{"detect", {}, {{"layout", std::string("YOLOV8")}, {"num_classes", kClasses}}};
  request.inputs["head"] = {DType::kFp32, {1, 4 + kClasses, anchors}, std::vector<std::byte>(anchors * kAnchorBytes)};
  return FromRequest(request);
}

Message Lasting(Seconds time, const std::string& address) {
  const Caller caller(address);
  Message message;
  double boxes = 200;
  for (int refinement = 0; refinement < 6; ++refinement) {
    message = FromRequest(Workloads(1).Crowd(std::lround(boxes), /*oriented=*/true));
    Seconds quickest = Seconds::max();
    for (int attempt = 0; attempt < 3; ++attempt) {
      const Clock::time_point start = Clock::now();
      if (const Reply reply = caller.Call(message); !reply.status.ok()) throw std::runtime_error(reply.text());
      quickest = std::min<Seconds>(quickest, Clock::now() - start);
    }
    boxes *= std::sqrt(time / quickest);  // Every pair is tested.
  }
  return message;
}

}  // namespace aftermath::test
