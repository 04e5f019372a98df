// The global memory through which a leader and its helpers exchange a chunk and the results of comparing it.
#pragma once

#include "kernels/detection/suppression/gpu/chunk.cuh"

namespace aftermath::detection {

// One candidate's row of the conflict matrix. Word t has a bit for each candidate of tile t that comes earlier and
// overlaps it above the threshold. A tile's rows are interleaved four words at a time, so a warp's 16-byte loads are
// coalesced.
class ConflictRow {
 public:
  explicit __device__ ConflictRow(unsigned* words) : words_(words + 4 * Lane()) {}

  __device__ unsigned& operator[](int tile) const { return words_[tile / 4U * 4 * kTile + tile % 4U]; }
  [[nodiscard]] __device__ uint4 Four(int first) const { return *reinterpret_cast<uint4*>(words_ + first * kTile); }

  // Zeroes the rest of the four words that hold word `last`, so that Four() reads no uninitialised memory.
  __device__ void PadAfter(int last) const {
#pragma unroll
    for (int i = 1; i < 4; ++i) {
      if (last % 4U + i < 4) (&(*this)[last])[i] = 0;
    }
  }

 private:
  unsigned* words_;
};

// One block group's part of GpuScratch.
template <class Box>
class GroupScratch {
 public:
  __device__ GroupScratch(const GpuScratch& scratch, int block_group) : scratch_(scratch), block_group_(block_group) {}

  [[nodiscard]] __device__ Box& box(int i) const { return reinterpret_cast<Box*>(scratch_.chunks.boxes)[At(i)]; }
  [[nodiscard]] __device__ int& label(int i) const { return scratch_.chunks.labels[At(i)]; }
  [[nodiscard]] __device__ PackedFootprint& cells(int i) const { return scratch_.chunks.cells[At(i)]; }
  [[nodiscard]] __device__ Span& suppressor_span(int i) const { return scratch_.suppressor_spans[At(i)]; }
  // This is written only for a candidate that has suppressors.
  [[nodiscard]] __device__ float& max_overlap(int i) const { return scratch_.max_overlaps[At(i)]; }

  [[nodiscard]] __device__ ConflictRow conflicts(int own_tile) const {
    return ConflictRow(scratch_.conflicts + block_group_ * ConflictWords(scratch_.chunk_capacity / kTile) +
                       ConflictWords(own_tile));
  }

  [[nodiscard]] __device__ Box& suppressor(int i) const {
    return reinterpret_cast<Box*>(scratch_.suppressors.boxes)[i];
  }
  [[nodiscard]] __device__ int& suppressor_label(int i) const { return scratch_.suppressors.labels[i]; }
  [[nodiscard]] __device__ PackedFootprint& suppressor_cells(int i) const { return scratch_.suppressors.cells[i]; }

 private:
  [[nodiscard]] __device__ int At(int i) const { return block_group_ * scratch_.chunk_capacity + i; }

  const GpuScratch& scratch_;
  int block_group_;
};

}  // namespace aftermath::detection
