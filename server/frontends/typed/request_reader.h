#pragma once

#include <google/protobuf/descriptor.h>

#include <cstdint>
#include <forward_list>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "kernels/core/arguments.h"
#include "server/frontends/codec/tensor_reader.h"

namespace aftermath::server::typed {

// Turns any operator's request into Arguments, going by its descriptor. The request's bytes must outlive the reader.
class RequestReader {
 public:
  // Throws if the request is malformed, has a field or an enum value that `type` lacks, or has too long a list.
  RequestReader(const google::protobuf::Descriptor& type, const Bytes& request, int64_t max_list_length,
                RequestRegions& regions);

  // Only the inputs in regions have their data yet.
  [[nodiscard]] const Arguments& arguments() const { return arguments_; }
  [[nodiscard]] const std::optional<std::string>& preset() const { return preset_; }
  void Inherit(const Arguments& parameters) { arguments_.Inherit(parameters); }
  // Never ENCODING_UNSPECIFIED: the default has been applied.
  [[nodiscard]] v1::Tensor::Encoding output_encoding() const { return output_encoding_; }

  [[nodiscard]] const TensorReader& tensor(const Input& input) const;

 private:
  void MergeTensor(std::string_view name, const Bytes& request, const WireField& tensor);

  Arguments arguments_;
  std::optional<std::string> preset_;
  std::vector<TensorReader> tensors_;
  std::forward_list<std::string> level_names_;  // The readers hold views of them.
  v1::Tensor::Encoding output_encoding_ = v1::Tensor::DATA;
};

}  // namespace aftermath::server::typed
