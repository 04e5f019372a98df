#pragma once

#include <cstddef>
#include <cstdint>
#include <initializer_list>
#include <string_view>

namespace aftermath::fuzz {

// Makes decisions from the front of a fuzzer's input. Past its end, every byte is 0.
class Choices {
 public:
  explicit Choices(std::string_view input) : rest_(input) {}

  [[nodiscard]] std::string_view rest() const { return rest_; }

  int Byte() {
    if (rest_.empty()) return 0;
    const auto byte = static_cast<uint8_t>(rest_.front());
    rest_.remove_prefix(1);
    return byte;
  }

  uint32_t Bits(int bytes) {
    uint32_t bits = 0;
    while (bytes-- > 0) bits = bits << 8 | Byte();
    return bits;
  }

  int Below(size_t count) { return Byte() % static_cast<int>(count); }
  // False for 0.
  bool OneIn(int count) { return Below(count) == count - 1; }

  template <class T>
  T Of(std::initializer_list<T> options) {
    return options.begin()[Below(options.size())];
  }

 private:
  std::string_view rest_;
};

}  // namespace aftermath::fuzz
