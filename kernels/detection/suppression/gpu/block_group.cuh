// The blocks that work on one image together. The leader selects candidates and decides which are kept; the helpers
// only share its box comparisons. They synchronise through counters in global memory.
//
// The launch is not cooperative, so on a busy GPU some blocks may not be resident, and no block may wait for one that
// has not started. Roles therefore go by order of arrival, leaders first. The leader announces each chunk, whose
// comparisons are split into one share for each block of the group, and does share 0 itself. Idle helpers claim the
// other shares by drawing tickets, and the leader takes back any that are unclaimed. The answer does not depend on how
// many helpers came.
#pragma once

#include <cuda/atomic>

#include "kernels/core/launch.cuh"
#include "kernels/detection/suppression/gpu/chunk.cuh"

namespace aftermath::detection {

inline constexpr int kMaxBlocksPerImage = 32;  // With this many, each candidate of a chunk has a warp.

// The groups' counters. They lie in CudaContext::zeroed, so a kernel finds them zero and must leave them so.
struct GroupSync {
  struct alignas(128) OfGroup {
    unsigned long long shares;  // A BlockGroup::Shares.
    unsigned announcement;
    unsigned helpers_gone;
  };
  struct alignas(128) RowSum {
    unsigned word;
  };
  unsigned arrivals;
  OfGroup block_groups[kMaxBlockGroups];
  RowSum row_sums[kMaxBlockGroups];  // See BlockGroup::RowsBefore().
};
static_assert(sizeof(GroupSync) <= kGroupSyncBytes);

// One block's view of its group. All the block's threads must call a method together, since most contain barriers.
class BlockGroup {
 public:
  __device__ BlockGroup(GroupSync* sync, int size)
      : sync_(sync), size_(size), count_(static_cast<int>(gridDim.x) / size) {
    // atomicInc wraps, so the last block to arrive leaves the counter at zero for the next kernel.
    const auto arrival = static_cast<int>(FromFirstThread([&] { return atomicInc(&sync->arrivals, gridDim.x - 1); }));
    index_ = arrival % count_;
    member_ = arrival / count_;
    if (threadIdx.x == kSignaller) leader_state() = {};
  }

  [[nodiscard]] __device__ int index() const { return index_; }
  [[nodiscard]] __device__ int member() const { return member_; }
  [[nodiscard]] __device__ int count() const { return count_; }
  [[nodiscard]] __device__ int size() const { return size_; }

  // For the leader: announces a chunk, which makes its earlier writes visible to the helpers, and calls work(warp) for
  // each share that no helper claims. On return, all shares' results are visible.
  template <class Work>
  __device__ void Lead(int chunk_size, Work work) {
    __syncthreads();
    if (size_ > 1 && threadIdx.x == kSignaller) {
      leader_state().helpers_shares += helpers();
      const Announcement announcement{++leader_state().announcements, static_cast<unsigned>(chunk_size)};
      Word(own().announcement).store(BitCast<unsigned>(announcement), cuda::memory_order_release);
    }
    for (int share = 0;;) {
      work(GroupWarp(share, size_));
      if (threadIdx.x == kSignaller) leader_state().leftover = size_ > 1 ? AwaitHelpers() : 0;
      __syncthreads();
      share = leader_state().leftover;
      if (share == 0) return;
      __syncthreads();
    }
  }

  // For the leader: tells the helpers that no more chunks will come.
  __device__ void ReleaseHelpers() const {
    if (size_ > 1 && threadIdx.x == kSignaller) atomicExch(&own().announcement, kReleased);
  }

  // An exclusive prefix sum of `rows` across the groups, which gives each image its first output row. Each leader calls
  // it once, with its first `threads` threads: it adds its rows to every later group's sum, then waits for its own sum
  // to be complete.
  [[nodiscard]] __device__ int RowsBefore(int rows, int threads) const {
    // A RowSum holds the rows above its low byte, which counts the groups that have added theirs.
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

  // For a helper: claims one share after another and calls work(chunk_size, warp) on it, until the leader releases it.
  // The last helper to leave zeroes the group's counters.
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

  // Running totals over all the group's announcements. Share 0 of each is the leader's, and is not counted.
  struct Shares {
    unsigned taken;
    unsigned done_by_helpers;
  };
  static constexpr unsigned long long kOneDone = 1ULL << 32;

  // The leader numbers its announcements from 1. HelpersNextShare() reuses the type, with a share's index as `number`.
  struct Announcement {
    unsigned number : 21;
    unsigned chunk_size : 11;
  };

  static constexpr unsigned kReleased = ~0U;  // As an Announcement it has the highest number, so it ends every wait.
  // The thread that talks to other blocks. It must be in warp 0, because other warps may have exited.
  static constexpr unsigned kSignaller = 0;

  // Only the leader's signalling thread needs this, so it lies in shared memory and costs the other threads no
  // registers.
  struct LeaderState {
    unsigned announcements;
    unsigned helpers_shares;
    int leftover;
  };

  static __device__ LeaderState& leader_state() {
    __shared__ LeaderState leader_state;
    return leader_state;
  }

  // Calls `get` in the signalling thread, and broadcasts the result to the block.
  template <class Get>
  static __device__ unsigned FromFirstThread(Get get) {
    __shared__ unsigned value;
    __syncthreads();
    if (threadIdx.x == kSignaller) value = get();
    __syncthreads();
    return value;
  }

  [[nodiscard]] __device__ unsigned helpers() const { return size_ - 1; }

  // Returns the index of an unclaimed share, which the leader must then do. If all are claimed, it waits until the
  // helpers have finished theirs, and returns 0.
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

  // Draws a ticket, and waits until the chunk that the ticket belongs to has been announced. Returns an Announcement
  // with the share's index, or kReleased.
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
