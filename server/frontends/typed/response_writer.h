#pragma once

#include <google/protobuf/descriptor.h>

#include <cstddef>
#include <cstdint>
#include <span>

#include "aftermath/v1/tensor.pb.h"
#include "kernels/runtime/job.h"
#include "server/frontends/codec/message_writer.h"
#include "server/pipeline/regions/request_regions.h"

namespace aftermath::server::typed {

// Serialises any operator's results as the response fields of their names.
class ResponseWriter : public MessageWriter {
 public:
  // Throws if the reply would be longer than `max_bytes`. The results must outlive the writer.
  ResponseWriter(const google::protobuf::Descriptor& type, std::span<const Result> results,
                 v1::Tensor::Encoding encoding, int64_t max_bytes, const RequestRegions& regions);

  // Throws the same error before any work is done, if the outputs of fixed size already rule the reply out.
  static void CheckPlan(const Plan& plan, v1::Tensor::Encoding encoding, int64_t max_bytes,
                        const RequestRegions& regions);

 private:
  void AddPayload(const Result& result, v1::Tensor::Encoding encoding);
  void AddShared(const RegionSlice& slice);
  void AddNumbers(const Result& result);
  void AddRuns(const Result& result);
};

}  // namespace aftermath::server::typed
