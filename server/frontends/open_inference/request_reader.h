#pragma once

#include <span>
#include <string_view>
#include <vector>

#include "server/frontends/codec/tensor_reader.h"
#include "server/pipeline/models.h"
#include "server/pipeline/regions/request_regions.h"

namespace aftermath::server::open_inference {

// Turns a ModelInferRequest into Arguments, going by the schema of the model's operator. The request's bytes must
// outlive the reader.
class RequestReader {
 public:
  // Throws if the request is wrong. Tensors that lie in regions go through `regions`.
  RequestReader(const Model& model, const Bytes& request, RequestRegions& regions, int64_t max_list_length);

  // Includes the preset's parameters, if the model is a preset.
  [[nodiscard]] const Arguments& arguments() const { return arguments_; }
  // The names of the requested outputs. Empty if the caller wants all of them.
  [[nodiscard]] std::span<const std::string_view> outputs() const { return outputs_; }

  void Stage(const Input& input, std::span<std::byte> staging, const CpuContext& context, Device device) const;

 private:
  void ReadParameters(const Bytes& request, int64_t max_list_length);
  void ReadInputs(const Bytes& request, RequestRegions& regions);
  void ReadOutput(const Bytes& output, RequestRegions& regions);

  const Model& model_;
  Arguments arguments_;
  std::vector<TensorReader> tensors_;
  std::vector<std::string_view> outputs_;
};

}  // namespace aftermath::server::open_inference
