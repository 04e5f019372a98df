// The plan that `nms` and `detect` share: it sizes the memory, and runs selection, suppression and output in turn. An
// operator supplies only the selection of candidates.
#pragma once

#include <string>
#include <vector>

#include "kernels/core/plan.h"
#include "kernels/detection/plan/settings.h"
#include "kernels/detection/suppression/indexed.h"

namespace aftermath::detection {

class DetectionPlan : public Plan {
 public:
  [[nodiscard]] std::vector<Output> outputs() const override;
  [[nodiscard]] size_t workspace_bytes() const override;
  [[nodiscard]] std::span<const std::byte> constants() const override { return settings_.constants(); }
  void RunOnCpu(const Buffers& buffers, const CpuContext& context) const override;
  void Enqueue(const Buffers& buffers, const CudaContext& context, int round) const override;
  [[nodiscard]] Error Explain(const Fault& fault, const QuoteElement& quote) const override;
  void Enlarge(const Report& report) override;
  SinglePass PrepareSinglePass() override;

 protected:
  // The tensors that suppression reads, and how to find things in them. Bind() fills in the pointers.
  struct Tensors {
    Input scores;
    Input boxes;
    Input labels;
    Input anchors;
    BoxSource source{};
    std::optional<Extras> extras;  // Columns of `scores`.
  };

  DetectionPlan(const Target& target, const DetectionSchema& schema) : Plan(target), schema_(schema) {}

  // The derived constructor calls this last.
  void Configure(ArgumentReader& reader, const Problem& problem, const Defaults& defaults, const Tensors& tensors);

  // These fill Task::candidates. For a ragged batch they first fill `first_box`.
  virtual void SelectOnCpu(const Task& task, const Buffers& buffers, int* first_box,
                           const CpuContext& context) const = 0;
  virtual void EnqueueSelection(const Task& task, const Buffers& buffers, int* first_box,
                                const CudaContext& context) const = 0;

  // Adds the outputs that only this operator has, and any boxes that it makes itself.
  virtual void BindOwn(const Buffers& /*buffers*/, Task& /*task*/) const {}

  [[nodiscard]] const Problem& problem() const { return problem_; }
  [[nodiscard]] const Settings& settings() const { return settings_; }
  [[nodiscard]] const Tensors& tensors() const { return tensors_; }
  [[nodiscard]] int64_t row_capacity() const { return rows_; }

 private:
  struct Scratch {
    int* first_box;
    int* candidate_counts;
    KeyLists candidates;
    std::byte* cpu_index;
    GpuScratch gpu;
    GpuIndexed gpu_index;
  };

  [[nodiscard]] int64_t most_per_image() const { return int64_t{problem_.boxes} * problem_.candidates_per_box; }
  [[nodiscard]] int64_t most_in_batch() const { return most_per_image() * (problem_.ragged ? 1 : problem_.images); }
  [[nodiscard]] int lazy_sort_max_kept() const;
  [[nodiscard]] std::string WhichPairsCount() const;
  [[nodiscard]] bool indexes_on_gpu() const;
  [[nodiscard]] SoftScene CarveIndex(Carver& carver, int candidates) const;
  [[nodiscard]] GpuIndexed CarveIndexForGpu(Carver& carver) const;
  [[nodiscard]] KeyLists CarveLists(Carver& carver, int64_t capacity, const int* first_box) const;
  [[nodiscard]] GpuScratch CarveForGpu(Carver& carver, const int* first_box) const;
  [[nodiscard]] LazySortLimits LimitsOfLazySort() const;
  [[nodiscard]] Scratch Carve(Carver& carver) const;
  [[nodiscard]] Task Bind(const Buffers& buffers, const Scratch& scratch) const;

  const DetectionSchema& schema_;
  Problem problem_;
  Settings settings_;
  Tensors tensors_;
  int64_t candidates_per_image_ = 0;
  int64_t rows_ = 0;
  int records_ = 0;  // The number of candidates in the GPU's full sort, or 0 while a lazy sort will do.
  size_t sort_bytes_ = 0;
  int64_t most_indexed_ = 0;  // The most candidates for which greedy suppression may use a spatial index.
  int cpu_indexed_ = 0;       // The candidates that the CPU's index has room for.
  bool too_dense_for_index_ = false;
};

}  // namespace aftermath::detection
