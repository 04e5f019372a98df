#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string_view>
#include <vector>

#include "aftermath/v1/tensor.pb.h"
#include "kernels/core/arguments.h"
#include "kernels/runtime/workers.h"
#include "server/frontends/codec/field_reader.h"
#include "server/pipeline/regions/request_regions.h"

namespace aftermath::server {

// Merges a serialised Tensor.Shared into `slice`. Errors are about the field `name`.
void MergeShared(std::string_view name, Bytes shared, RegionSlice& slice);

// One Tensor of a request. Its elements stay in the request's bytes until Stage decodes them to where they are used.
class TensorReader {
 public:
  // The tensor is field `number` of `request`.
  TensorReader(std::string_view name, const Bytes& request, int number)
      : name_(name), request_(request), number_(number) {}
  // For a tensor of another protocol. Its type is known, and any numbers are in subfield `list` of field `number`. The
  // caller translates its other parts into fields of a Tensor, and passes those to MergeField.
  TensorReader(std::string_view name, const Bytes& request, int number, DType dtype, int list)
      : name_(name), request_(request), number_(number), list_(list), dtype_(dtype) {}

  [[nodiscard]] std::string_view name() const { return name_; }

  // Merges one occurrence of the field. There may be several, which protobuf merges.
  void Merge(Bytes tensor);
  void MergeField(WireField field);
  void SetSlice(const RegionSlice& slice) { shared_ = slice; }
  // Throws unless the type, the shape and the payload agree.
  void AddTo(Arguments& arguments, RequestRegions& regions) const;
  // The encoding that the response uses by default, if this is the first input.
  [[nodiscard]] v1::Tensor::Encoding encoding() const;

  // Validates the runs early if they are few and long, so that a wrong tensor is refused before its memory is reserved.
  void CheckLongRuns(const Input& input) const;

  // `dtype` is the one that the plan settled on, and `device` the one that will read the staging.
  void Stage(DType dtype, std::span<std::byte> staging, const CpuContext& context, Device device) const;
  // Stages the runs unexpanded and returns true, if the tensor has runs and the job can expand them more quickly.
  bool StageAsRuns(const Input& input, Job& job, const CpuContext& context) const;

 private:
  void MergeRuns(Bytes runs);
  [[noreturn]] void RefuseField(std::string_view within, const WireField& field) const;
  void CheckPayload(const Shape& shape) const;
  void StageData(DType dtype, std::span<std::byte> staging, const CpuContext& context, Device device) const;
  void StageNumbers(DType dtype, std::span<std::byte> staging, const CpuContext& context) const;
  template <class MakeSink>
  void ReadRuns(MakeSink make_sink, const CpuContext& context) const;

  std::string_view name_;
  Bytes request_;
  int number_;
  std::optional<int> list_;

  std::optional<DType> dtype_;
  std::vector<int64_t> sizes_;
  Bytes data_;
  int64_t floats_ = 0;
  int64_t ints_ = 0;
  bool has_runs_ = false;
  int64_t run_values_ = 0;
  int64_t run_lengths_ = 0;
  std::optional<RegionSlice> shared_;
};

}  // namespace aftermath::server
