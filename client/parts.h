// Passes over tensors that are larger than the caches. One core reads memory at a fraction of the speed of several.
#pragma once

#include <algorithm>
#include <cstddef>
#include <future>
#include <thread>
#include <vector>

namespace aftermath::client {

// How many threads are worth starting for a pass over so many bytes.
inline size_t PartsFor(size_t bytes) {
  constexpr size_t kBytesWorthAThread = 2 << 20;
  static const size_t most = std::clamp(std::thread::hardware_concurrency(), 1U, 4U);
  return std::clamp<size_t>(bytes / kBytesWorthAThread, 1, most);
}

// Calls `work(part)` for every part at once, the first on this thread.
template <class Work>
void ForEachPart(size_t parts, const Work& work) {
  std::vector<std::future<void>> others;
  for (size_t part = 1; part < parts; ++part) others.push_back(std::async(std::launch::async, work, part));
  work(0);
  for (std::future<void>& other : others) other.get();
}

}  // namespace aftermath::client
