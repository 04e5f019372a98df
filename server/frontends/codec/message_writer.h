// Writes protobuf's wire format, copying the tensors' bytes only once.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "server/frontends/codec/field_reader.h"

namespace aftermath::server {

void AppendVarint(std::string& bytes, uint64_t value);
std::string Tag(int number, WireType type, uint64_t size_or_value);

// Throws if a reply of `bytes` is past the limit for a message.
void CheckReplySize(size_t bytes, int64_t max_bytes);

// A reply, gathered in pieces. Every method that adds to it throws if it would be longer than `max_bytes`.
class MessageWriter {
 public:
  // The owned bytes are written first. The borrowed ones belong to a result, which must outlive the writer.
  struct Piece {
    std::string owned;
    std::span<const std::byte> borrowed;
  };

  explicit MessageWriter(int64_t max_bytes);

  void Add(Piece piece);
  void AddField(int number, Piece body);
  // Makes the message a field of another.
  void NestAll(int number) { Nest(number, 0); }

  [[nodiscard]] size_t size() const { return size_; }
  void WriteTo(std::byte* destination) const;

 protected:
  [[nodiscard]] size_t piece_count() const { return pieces_.size(); }
  // Puts the tag and size of a field before the pieces from `first` on.
  void Nest(int number, size_t first);
  void CheckFits(size_t more) const;

 private:
  int64_t max_bytes_;
  size_t size_ = 0;
  std::vector<Piece> pieces_;
};

}  // namespace aftermath::server
