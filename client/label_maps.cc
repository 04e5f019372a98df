#include "client/label_maps.h"

#include <algorithm>
#include <stdexcept>
#include <vector>

#include "client/parts.h"
#include "proto/wire/runs.h"

namespace aftermath::client {
namespace {

// A run takes about 5 bytes on the wire, and time at both ends, so runs pay only if each replaces this many bytes.
constexpr size_t kBytesWorthARun = 16;

// Where one thread's part of a map starts.
struct Cut {
  int run;
  size_t byte;
};

}  // namespace

std::optional<v1::Tensor::Runs> ToRuns(v1::Tensor::DataType dtype, std::span<const std::byte> map) {
  std::vector<std::optional<v1::Tensor::Runs>> parts(PartsFor(map.size()));
  const size_t element_bytes = wire::SizeOf(dtype);
  const auto start = [&](size_t part) { return map.size() / element_bytes * part / parts.size() * element_bytes; };
  ForEachPart(parts.size(), [&](size_t part) {
    const std::span<const std::byte> bytes = map.subspan(start(part), start(part + 1) - start(part));
    parts[part] = wire::EncodeRuns(dtype, bytes, bytes.size() / kBytesWorthARun);
  });
  v1::Tensor::Runs runs;
  for (const std::optional<v1::Tensor::Runs>& part : parts) {
    if (!part) return std::nullopt;
    runs.MergeFrom(*part);
  }
  return runs;
}

void FromRuns(const v1::Tensor::Runs& runs, v1::Tensor::DataType dtype, std::span<std::byte> map) {
  if (runs.values_size() != runs.lengths_size()) throw std::invalid_argument("runs: expected a length for each value");
  const size_t element_bytes = wire::SizeOf(dtype);
  const size_t part_bytes = map.size() / PartsFor(map.size());
  wire::RunChecker checker(dtype, static_cast<int64_t>(map.size() / element_bytes));
  std::vector<Cut> cuts = {{0, 0}};
  for (int run = 0; run < runs.values_size(); ++run) {
    const size_t filled = checker.Append(runs.values(run), runs.lengths(run)) * element_bytes;
    if (filled < map.size() && filled - cuts.back().byte > part_bytes) cuts.push_back({run + 1, filled});
  }
  checker.Finish();
  cuts.push_back({runs.values_size(), map.size()});

  ForEachPart(cuts.size() - 1, [&](size_t part) {
    const Cut first = cuts[part];
    const Cut end = cuts[part + 1];
    wire::RunExpander expander(dtype, map.subspan(first.byte, end.byte - first.byte));
    for (int run = first.run; run < end.run; ++run) expander.Append(runs.values(run), runs.lengths(run));
  });
}

}  // namespace aftermath::client
