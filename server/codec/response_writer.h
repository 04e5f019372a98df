#pragma once

#include <google/protobuf/descriptor.h>

#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "aftermath/v1/tensor.pb.h"
#include "kernels/core/job.h"
#include "server/regions/region_use.h"

namespace aftermath::server {

// Serialises any operator's results as the response fields of their names, copying their bytes only once.
class ResponseWriter {
 public:
  // Throws if the reply would be longer than `max_bytes`. The results must outlive the writer.
  ResponseWriter(const google::protobuf::Descriptor& type, std::span<const Result> results,
                 v1::Tensor::Encoding encoding, int64_t max_bytes, const RegionUse& regions);

  // Throws the same error before any work is done, if the outputs of fixed size already rule the reply out.
  static void CheckPlan(const Plan& plan, v1::Tensor::Encoding encoding, int64_t max_bytes, const RegionUse& regions);

  // Makes the response a field of another message.
  void EncloseAll(int number) { Enclose(number, 0); }

  [[nodiscard]] size_t size() const { return size_; }
  void WriteTo(std::byte* destination) const;

 private:
  // Bytes made here, then bytes of a result.
  struct Piece {
    std::string made;
    std::span<const std::byte> borrowed;
  };

  void AddPayload(const Result& result, v1::Tensor::Encoding encoding);
  void AddShared(const SharedPlace& place);
  void AddNumbers(const Result& result);
  void AddRuns(const Result& result);
  void AddField(int number, Piece body);
  // Puts the tag and size of a field before the pieces from `first` on.
  void Enclose(int number, size_t first);
  void Add(Piece piece);
  void CheckRoom(size_t more) const;

  int64_t max_bytes_;
  size_t size_ = 0;
  std::vector<Piece> pieces_;
};

}  // namespace aftermath::server
