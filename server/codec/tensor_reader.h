#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string_view>
#include <vector>

#include "aftermath/v1/tensor.pb.h"
#include "kernels/core/arguments.h"
#include "kernels/runtime/workers.h"
#include "server/codec/field_reader.h"
#include "server/regions/region_use.h"

namespace aftermath::server {

// Takes in a Tensor.Shared that belongs to the field `name`.
void MergeShared(std::string_view name, Bytes shared, SharedPlace& place);

// One Tensor of a request. Its elements stay in the request's bytes until Stage decodes them to where they are used.
class TensorReader {
 public:
  // The tensor is field `number` of `request`.
  TensorReader(std::string_view name, const Bytes& request, int number)
      : name_(name), request_(request), number_(number) {}
  // For another protocol's tensor, whose type is known and whose numbers, if any, are field `list` of field `number`.
  // Its parts are given one by one, as the fields of a Tensor that mean the same.
  TensorReader(std::string_view name, const Bytes& request, int number, DType dtype, int list)
      : name_(name), request_(request), number_(number), list_(list), dtype_(dtype) {}

  [[nodiscard]] std::string_view name() const { return name_; }

  // Takes in one occurrence of the field. There may be several, which protobuf merges.
  void Merge(Bytes tensor);
  void MergeField(Field field);
  void SetPlace(const SharedPlace& place) { shared_ = place; }
  // Throws unless the type, the shape and the payload agree.
  void AddTo(Arguments& arguments, RegionUse& regions) const;
  // The encoding that answers this tensor's.
  [[nodiscard]] v1::Tensor::Encoding encoding() const;

  // Throws now what Stage would, if a few runs stand for so many elements that finding room for those costs far more.
  void CheckLongRuns(const Input& input) const;

  // `dtype` is the one that the plan settled on, and `device` the one that will read the staging.
  void Stage(DType dtype, std::span<std::byte> staging, const CpuContext& context, Device device) const;
  // Leaves the expanding of runs to the job, if the tensor has runs and the job would rather.
  bool StageAsRuns(const Input& input, Job& job, const CpuContext& context) const;

 private:
  void MergeRuns(Bytes runs);
  [[noreturn]] void RefuseField(std::string_view within, const Field& field) const;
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
  std::optional<SharedPlace> shared_;
};

}  // namespace aftermath::server
