#include "server/frontends/codec/field_reader.h"

#ifdef __SSE2__
#include <emmintrin.h>
#endif

#include <algorithm>

#include "kernels/core/fail.h"

namespace aftermath::server {
namespace {

constexpr int kTypeBits = 3;

[[noreturn]] void Malformed(const char* fault) { throw Invalid("the request is not valid protobuf: {}", fault); }

}  // namespace

Bytes::Bytes(std::span<const Chunk> chunks) : next_(chunks.data()) {
  for (const Chunk& chunk : chunks) size_ += chunk.size();
}

Chunk Bytes::TakeChunk(size_t at_most) {
  if (size_ == 0) Malformed("a field is cut short");
  while (current_.empty()) current_ = *next_++;
  const Chunk taken = current_.first(std::min({at_most, size_, current_.size()}));
  current_ = current_.subspan(taken.size());
  size_ -= taken.size();
  return taken;
}

Bytes Bytes::Take(size_t count) {
  Bytes taken = *this;
  taken.size_ = count;
  while (count > 0) count -= TakeChunk(count).size();
  return taken;
}

void Bytes::TakeInto(std::span<std::byte> destination) {
  while (!destination.empty()) {
    const Chunk chunk = TakeChunk(destination.size());
    std::ranges::copy(chunk, destination.begin());
    destination = destination.subspan(chunk.size());
  }
}

void Bytes::StreamInto(std::span<std::byte> destination) {
#ifdef __SSE2__
  // Whole cache lines that lie in one chunk are streamed, and lines that span two chunks are copied.
  constexpr size_t kLine = 64;
  constexpr size_t kPrefetchDistance = 2048;
  while (destination.size() >= kLine) {
    const size_t misaligned = reinterpret_cast<uintptr_t>(destination.data()) % kLine;
    const size_t lines = misaligned != 0 ? 0 : std::min({current_.size(), size_, destination.size()}) / kLine;
    const std::span<std::byte> part = destination.first(lines == 0 ? kLine - misaligned : lines * kLine);
    destination = destination.subspan(part.size());
    if (lines == 0) {
      TakeInto(part);
      continue;
    }
    const std::byte* source = TakeChunk(part.size()).data();
    for (size_t line = 0; line < part.size(); line += kLine) {
      __builtin_prefetch(source + std::min(line + kPrefetchDistance, part.size()));
      for (size_t at = line; at < line + kLine; at += sizeof(__m128i)) {
        _mm_stream_si128(reinterpret_cast<__m128i*>(&part[at]),
                         _mm_loadu_si128(reinterpret_cast<const __m128i*>(source + at)));
      }
    }
  }
  _mm_sfence();
#endif
  TakeInto(destination);
}

std::string Bytes::ToString() const {
  std::string text(size_, '\0');
  Bytes(*this).TakeInto(std::as_writable_bytes(std::span(text)));
  return text;
}

std::string Bytes::ToName() const {
  constexpr size_t kMaxNameBytes = 255;
  if (size_ > kMaxNameBytes) throw Invalid("got a name of {} bytes; expected at most {}", size_, kMaxNameBytes);
  return ToString();
}

std::byte Bytes::TakeByte() {
  if (size_ == 0 || current_.empty()) return TakeChunk(1)[0];
  const std::byte byte = current_[0];
  current_ = current_.subspan(1);
  --size_;
  return byte;
}

uint64_t Bytes::TakeAnyVarint() {
  uint64_t value = 0;
  for (int shift = 0; shift < 64; shift += kVarintBits) {
    const std::byte byte = TakeByte();
    value |= static_cast<uint64_t>(byte & ~kMoreBit) << shift;
    if (byte < kMoreBit) return value;
  }
  Malformed("an integer has more than 64 bits");
}

int64_t Bytes::CountVarints() const {
  int64_t count = 0;
  for (Bytes rest = *this; !rest.empty();) {
    const Chunk chunk = rest.TakeChunk();
    count += std::ranges::count_if(chunk, [](std::byte byte) { return byte < kMoreBit; });
    if (rest.empty() && chunk.back() >= kMoreBit) Malformed("an integer is cut short");
  }
  return count;
}

std::optional<WireField> TakeField(Bytes& message) {
  if (message.empty()) return std::nullopt;
  const uint64_t tag = message.TakeVarint();
  if (tag > UINT32_MAX || tag >> kTypeBits == 0) Malformed("a field's number is out of range");
  const auto number = static_cast<int>(tag >> kTypeBits);
  const auto type = static_cast<WireType>(tag & ((1 << kTypeBits) - 1));
  switch (type) {
    case WireType::kVarint: {
      Bytes after = message;
      after.TakeVarint();
      return WireField{number, type, message.Take(message.size() - after.size())};
    }
    case WireType::kSized:
      return WireField{number, type, message.Take(message.TakeVarint())};
    case WireType::kFixed32:
      return WireField{number, type, message.Take(sizeof(uint32_t))};
    case WireType::kFixed64:
      return WireField{number, type, message.Take(sizeof(uint64_t))};
  }
  Malformed("a field has an unknown wire type");
}

ListReader::ListReader(const Bytes& message, std::initializer_list<int> path)
    : depth_(static_cast<int>(path.size())), levels_{message} {
  std::ranges::copy(path, path_.begin());
}

Bytes& ListReader::FindMore() {
  for (int level = depth_; level >= 0 && levels_[depth_].empty();) {
    const std::optional<WireField> field = TakeField(levels_[level]);
    if (!field) {
      --level;
    } else if (field->number == path_[level]) {
      levels_[++level] = field->body;
    }
  }
  return levels_[depth_];
}

}  // namespace aftermath::server
