#include "server/frontends/codec/message_writer.h"

#include <algorithm>
#include <utility>

#include "kernels/core/fail.h"

namespace aftermath::server {

void AppendVarint(std::string& bytes, uint64_t value) {
  for (; value >= 0x80; value >>= 7) bytes += static_cast<char>(value | 0x80);
  bytes += static_cast<char>(value);
}

std::string Tag(int number, WireType type, uint64_t size_or_value) {
  std::string bytes;
  AppendVarint(bytes, static_cast<uint64_t>(number) << 3 | static_cast<uint64_t>(type));
  AppendVarint(bytes, size_or_value);
  return bytes;
}

void CheckReplySize(size_t bytes, int64_t max_bytes) {
  if (std::cmp_less_equal(bytes, max_bytes)) return;
  throw Exhausted(
      "the reply needs at least {} bytes, past the limit of {} for a message; --max-message-bytes raises it", bytes,
      max_bytes);
}

MessageWriter::MessageWriter(int64_t max_bytes) : max_bytes_(max_bytes) {
  constexpr size_t kUsualPieces = 40;
  pieces_.reserve(kUsualPieces);
}

void MessageWriter::AddField(int number, Piece body) {
  Add({Tag(number, WireType::kSized, body.owned.size() + body.borrowed.size()), {}});
  Add(std::move(body));
}

void MessageWriter::Nest(int number, size_t first) {
  size_t bytes = 0;
  for (const Piece& piece : std::span(pieces_).subspan(first)) bytes += piece.owned.size() + piece.borrowed.size();
  Add({Tag(number, WireType::kSized, bytes), {}});
  std::rotate(pieces_.begin() + static_cast<ptrdiff_t>(first), pieces_.end() - 1, pieces_.end());
}

void MessageWriter::Add(Piece piece) {
  const size_t bytes = piece.owned.size() + piece.borrowed.size();
  CheckFits(bytes);
  size_ += bytes;
  pieces_.push_back(std::move(piece));
}

void MessageWriter::CheckFits(size_t more) const { CheckReplySize(size_ + more, max_bytes_); }

void MessageWriter::WriteTo(std::byte* destination) const {
  for (const Piece& piece : pieces_) {
    destination = std::ranges::copy(std::as_bytes(std::span(piece.owned)), destination).out;
    destination = std::ranges::copy(piece.borrowed, destination).out;
  }
}

}  // namespace aftermath::server
