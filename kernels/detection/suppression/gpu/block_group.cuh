// Blocks that work on one image together: a leader that makes the decisions, and helpers that share its comparisons.
//
// Roles go by order of arrival, leaders first. A chunk has as many shares as the team has blocks. The leader does the
// first, a helper takes the ticket for another whenever it is free, and the leader does any that are left. So none ever
// waits for a block that is not running, however busy the GPU is; one that arrives late joins in at once; and the
// answer does not depend on how many came.
#pragma once

#include <cuda/atomic>

#include "kernels/core/launch.cuh"
#include "kernels/detection/suppression/gpu/chunk.cuh"

namespace aftermath::detection {

inline constexpr int kMaxBlocksPerImage = 32;  // A warp for each candidate of a chunk.

// All zeros before and after a kernel.
struct GroupSync {
  struct alignas(128) OfGroup {
    unsigned long long shares;  // See Team::Shares.
    unsigned announcement;
    unsigned helpers_gone;
  };
  struct alignas(128) RowSum {
    unsigned word;
  };
  unsigned arrivals;
  OfGroup block_groups[kMaxBlockGroups];
  RowSum row_sums[kMaxBlockGroups];  // See Team::RowsBefore().
};
static_assert(sizeof(GroupSync) <= kGroupSyncBytes);

// Every thread of the block calls each method.
class BlockGroup {
 public:
  __device__ BlockGroup(GroupSync* sync, int size)
      : sync_(sync), size_(size), count_(static_cast<int>(gridDim.x) / size) {
    // The last arrival wraps the counter back to zero.
    const auto arrival = static_cast<int>(FromFirstThread([&] { return atomicInc(&sync->arrivals, gridDim.x - 1); }));
    index_ = arrival % count_;
    member_ = arrival / count_;
    if (threadIdx.x == kSignaller) leader_state() = {};
  }

  [[nodiscard]] __device__ int index() const { return index_; }
  [[nodiscard]] __device__ int member() const { return member_; }
  [[nodiscard]] __device__ int count() const { return count_; }
  [[nodiscard]] __device__ int size() const { return size_; }

  // The leader publishes what it has written, and calls work(warp) in each share that no helper takes. `shares` is 1 or
  // size(). On return, every block's results are visible.
  template <class Work>
  __device__ void Lead(int chunk_size, int shares, Work work) {
    __syncthreads();
    if (shares > 1 && threadIdx.x == kSignaller) {
      leader_state().helpers_shares += helpers();
      const Announcement announcement{++leader_state().announcements, static_cast<unsigned>(chunk_size)};
      Word(own().announcement).store(BitCast<unsigned>(announcement), cuda::memory_order_release);
    }
    for (int share = 0;;) {
      work(GroupWarp(share, shares));
      if (threadIdx.x == kSignaller) leader_state().leftover = shares > 1 ? AwaitHelpers() : 0;
      __syncthreads();
      share = leader_state().leftover;
      if (share == 0) return;
      __syncthreads();
    }
  }

  __device__ void ReleaseHelpers() const {
    if (size_ > 1 && threadIdx.x == kSignaller) atomicExch(&own().announcement, kReleased);
  }

  // Each leader calls this once, in its first `threads`. Returns the sum of the earlier teams' `rows`.
  [[nodiscard]] __device__ int RowsBefore(int rows, int threads) const {
    // A tally has the sum above the number of teams that have added to it.
    constexpr unsigned kRow = 256;
    static_assert(kMaxBlockGroups <= kRow && uint64_t{kMaxBlockGroups} * kLazySortMaxConsumed * kRow <= UINT32_MAX);
#pragma unroll 1
    for (int later = index_ + 1 + static_cast<int>(threadIdx.x); later < count_; later += threads) {
      atomicAdd(&sync_->row_sums[later].word, rows * kRow + 1);
    }
    if (index_ == 0) return 0;
    return static_cast<int>(FromFirstThread([&] {
      const Word row_sum(sync_->row_sums[index_].word);
      unsigned seen = 0;
      while (static_cast<int>(seen % kRow) != index_) seen = row_sum.load(cuda::memory_order_relaxed);
      row_sum.store(0, cuda::memory_order_relaxed);
      return seen / kRow;
    }));
  }

  // A helper calls work(chunk_size, warp) in one share after another, until it is dismissed.
  template <class Work>
  __device__ void Serve(Work work) const {
    for (unsigned word = 0; (word = FromFirstThread([&] { return HelpersNextShare(); })) != kReleased;) {
      const auto share = BitCast<Announcement>(word);
      work(share.chunk_size, GroupWarp(static_cast<int>(share.number), size_));
      __syncthreads();
      if (threadIdx.x == kSignaller) Pair(own().shares).fetch_add(kOneDone, cuda::memory_order_release);
    }
    if (threadIdx.x == kSignaller && static_cast<int>(atomicAdd(&own().helpers_gone, 1)) == size_ - 2) own() = {};
  }

 private:
  using Word = cuda::atomic_ref<unsigned, cuda::thread_scope_device>;
  using Pair = cuda::atomic_ref<unsigned long long, cuda::thread_scope_device>;

  // Of all orders so far, without each one's first.
  struct Shares {
    unsigned taken;
    unsigned done_by_helpers;
  };
  static constexpr unsigned long long kOneDone = 1ULL << 32;

  // To compare a chunk. The leader numbers its orders from 1; within a helper, the number is that of its share.
  struct Announcement {
    unsigned number : 21;
    unsigned chunk_size : 11;
  };

  static constexpr unsigned kReleased = ~0U;  // Comes after every order.
  static constexpr unsigned kSignaller = 0;   // Other warps may have left.

  // What only the leader's signaller needs, which is not worth a register in every thread.
  struct LeaderState {
    unsigned announcements;
    unsigned helpers_shares;
    int leftover;
  };

  static __device__ LeaderState& leader_state() {
    __shared__ LeaderState leader_state;
    return leader_state;
  }

  template <class Get>
  static __device__ unsigned FromFirstThread(Get get) {
    __shared__ unsigned value;
    __syncthreads();
    if (threadIdx.x == kSignaller) value = get();
    __syncthreads();
    return value;
  }

  [[nodiscard]] __device__ unsigned helpers() const { return size_ - 1; }

  // Returns 0 when the helpers have done the order's other shares, or sooner one that it has taken for the leader.
  [[nodiscard]] __device__ int AwaitHelpers() const {
    const Pair pair(own().shares);
    for (;;) {
      unsigned long long seen = pair.load(cuda::memory_order_acquire);
      const auto shares = BitCast<Shares>(seen);
      if (shares.taken >= leader_state().announcements * helpers()) {
        if (shares.done_by_helpers == leader_state().helpers_shares) return 0;
      } else if (pair.compare_exchange_strong(seen, seen + 1, cuda::memory_order_relaxed)) {
        --leader_state().helpers_shares;
        return static_cast<int>(shares.taken - (leader_state().announcements - 1) * helpers()) + 1;
      }
    }
  }

  // The ticket may be for an order that is yet to come.
  [[nodiscard]] __device__ unsigned HelpersNextShare() const {
    const unsigned ticket = BitCast<Shares>(Pair(own().shares).fetch_add(1, cuda::memory_order_relaxed)).taken;
    const unsigned share = ticket % helpers() + 1;
    unsigned word = 0;
    while (BitCast<Announcement>(word).number * helpers() <= ticket)
      word = Word(own().announcement).load(cuda::memory_order_acquire);
    return word == kReleased ? word : BitCast<unsigned>(Announcement{share, BitCast<Announcement>(word).chunk_size});
  }

  [[nodiscard]] __device__ GroupSync::OfGroup& own() const { return sync_->block_groups[index_]; }

  GroupSync* sync_;
  int size_;
  int count_;
  int index_;
  int member_;
};

}  // namespace aftermath::detection
