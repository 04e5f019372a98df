#include "client/cli/npy.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <bit>
#include <charconv>
#include <climits>
#include <cstring>
#include <string_view>
#include <vector>

#include "client/cli/failure.h"

namespace aftermath::cli {
namespace {

constexpr std::string_view kMagic = "\x93NUMPY";
constexpr char kPickleMagic = '\x80';
constexpr size_t kLongestHeader = 1 << 20;
constexpr size_t kHeaderAlignment = 64;

struct Header {
  ElementType type;
  bool big_endian = false;
  bool fortran_order = false;
  client::Shape shape;
};

void ReadExactly(const Reader& read, std::span<std::byte> into, std::string_view what) {
  const size_t got = read(into);
  if (got < into.size()) Fail("is truncated: it has {} of the {} bytes of its {}", got, into.size(), what);
}

// The header is a Python dictionary, such as "{'descr': '<f4', 'fortran_order': False, 'shape': (3, 4), }".
std::string ReadDictionary(const Reader& read) {
  std::string start(kMagic.size(), '\0');
  const size_t got = read(std::as_writable_bytes(std::span(start)));
  if (got == 0) Fail("is empty");
  if (start[0] == kPickleMagic) Fail("is a pickle, which is never loaded; save the array with numpy.save");
  if (got < kMagic.size() && kMagic.starts_with(start.substr(0, got))) Fail("is truncated: it has {} bytes", got);
  if (start != kMagic) Fail("is not a file that numpy.save or numpy.savez wrote");

  std::array<uint8_t, 2> version{};
  ReadExactly(read, std::as_writable_bytes(std::span(version)), "version");
  if (version[0] < 1 || version[0] > 3) Fail("has format version {}.{}; expected 1 to 3", version[0], version[1]);
  uint32_t length = 0;
  ReadExactly(read, std::as_writable_bytes(std::span(&length, 1)).first(version[0] == 1 ? 2 : 4), "header's length");
  if (length > kLongestHeader) Fail("is damaged: it claims a header of {} bytes", length);
  std::string dictionary(length, '\0');
  ReadExactly(read, std::as_writable_bytes(std::span(dictionary)), "header");
  std::erase_if(dictionary, [](char letter) { return letter == ' ' || letter == '\n'; });
  std::ranges::replace(dictionary, '"', '\'');
  return dictionary;
}

// The rest of the dictionary, from the key's value on.
std::string_view ValueOf(std::string_view dictionary, std::string_view key) {
  const std::string quoted = fmt::format("'{}':", key);
  const size_t at = dictionary.find(quoted);
  if (at == std::string_view::npos) Fail("is damaged: its header has no {}", key);
  return dictionary.substr(at + quoted.size());
}

// Takes a number from the front of `text`.
uint64_t TakeSize(std::string_view& text) {
  uint64_t size = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), size);
  if (error != std::errc{} || size > INT64_MAX) Fail("is damaged: its header has no valid size where one belongs");
  text.remove_prefix(end - text.data());
  return size;
}

// `code` is such as "f4", and runs on to the end of the dictionary.
ElementType ParseType(std::string_view code) {
  const char kind = code[0];
  if (kind == 'O') Fail("holds pickled Python objects, which are never loaded; save a plain array of numbers");
  if (kind == 'c') Fail("holds complex numbers");
  if (kind == 'M' || kind == 'm') Fail("holds dates or durations");
  if (kind == 'V') Fail("holds raw bytes, as NumPy saves bfloat16; save it after astype(numpy.float32)");
  code.remove_prefix(1);
  const uint64_t count = TakeSize(code);
  const ElementType type{kind, kind == ElementType::kUtf32 ? 4 * count : count};
  if (type.is_text() && count > 0 && count < kLongestHeader) return type;
  if (kind == ElementType::kFloat && count > 8) Fail("holds long doubles, whose layout differs between machines");
  const bool is_integer = kind == ElementType::kSigned || kind == ElementType::kUnsigned;
  const bool is_plain =
      is_integer || (kind == ElementType::kFloat && count > 1) || type == ElementType{ElementType::kBool, 1};
  if (!is_plain || !std::has_single_bit(count) || count > 8) Fail("holds elements of a type that is not a number");
  return type;
}

client::Shape ParseShape(std::string_view tuple) {
  if (!tuple.starts_with('(')) Fail("is damaged: its shape is not a tuple");
  client::Shape shape;
  for (tuple.remove_prefix(1); !tuple.starts_with(')');) {
    shape.push_back(static_cast<int64_t>(TakeSize(tuple)));
    if (tuple.starts_with('L')) tuple.remove_prefix(1);  // From Python 2.
    if (tuple.starts_with(',')) tuple.remove_prefix(1);
  }
  return shape;
}

Header ParseHeader(std::string_view dictionary) {
  const std::string_view type = ValueOf(dictionary, "descr");
  const std::string_view order = ValueOf(dictionary, "fortran_order");
  if (type.starts_with('[')) Fail("holds records; save each field as an array of its own");
  if (type.size() < 4 || type[0] != '\'' || std::string_view("<>|=").find(type[1]) == std::string_view::npos) {
    Fail("is damaged: its header names no element type");
  }
  if (!order.starts_with("True") && !order.starts_with("False")) Fail("is damaged: its header names no order");
  return {ParseType(type.substr(2)), type[1] == '>', order.starts_with("True"),
          ParseShape(ValueOf(dictionary, "shape"))};
}

size_t DataBytes(const Header& header) {
  if (std::ranges::count(header.shape, 0) > 0) return 0;
  size_t bytes = header.type.bytes;
  for (const int64_t size : header.shape) {
    if (static_cast<size_t>(size) > INT_MAX / bytes) {
      Fail("has the shape {}, and no message can hold 2 GiB; split the batch", client::ToString(header.shape));
    }
    bytes *= size;
  }
  return bytes;
}

void SwapBytes(ElementType type, std::span<std::byte> data) {
  const size_t word = type.word_bytes();
  for (size_t at = 0; at < data.size(); at += word) std::ranges::reverse(data.subspan(at, word));
}

// Copies the elements that begin at `from`, whose first axis has `stride`, into C order. Returns where it stopped.
std::byte* ToCOrder(const std::byte* from, size_t stride, std::span<const int64_t> shape, size_t element_bytes,
                    std::byte* to) {
  if (shape.empty()) return std::copy_n(from, element_bytes, to);
  for (int64_t index = 0; index < shape[0]; ++index) {
    to = ToCOrder(from + index * stride, stride * shape[0], shape.subspan(1), element_bytes, to);
  }
  return to;
}

// Left untouched, so that a header that claims more than its file holds costs no memory.
std::shared_ptr<std::byte[]> Allocate(size_t bytes) { return std::make_unique_for_overwrite<std::byte[]>(bytes); }

}  // namespace

Array ReadNpy(const Reader& read) {
  constexpr size_t kMostAxes = 64;  // NumPy's own limit.
  const Header header = ParseHeader(ReadDictionary(read));
  if (header.shape.size() > kMostAxes) Fail("is damaged: it claims {} axes", header.shape.size());
  const size_t bytes = DataBytes(header);
  std::shared_ptr<std::byte[]> data = Allocate(bytes);
  ReadExactly(read, {data.get(), bytes}, "elements");
  if (std::byte extra{}; read({&extra, 1}) != 0) Fail("goes on after its array; save several arrays with numpy.savez");

  if (header.big_endian) SwapBytes(header.type, {data.get(), bytes});
  if (header.fortran_order && bytes > 0) {
    const std::shared_ptr<std::byte[]> columns = std::exchange(data, Allocate(bytes));
    ToCOrder(columns.get(), header.type.bytes, header.shape, header.type.bytes, data.get());
  }
  return {header.type, header.shape, {data.get(), bytes}, data};
}

std::string NpyHeader(const client::Tensor& tensor) {
  const ElementType type = ElementTypeOf(tensor.dtype());
  const client::Shape& shape = tensor.shape();
  std::string dictionary =
      fmt::format("{{'descr': '{}{}{}', 'fortran_order': False, 'shape': ({}{}), }}", type.bytes == 1 ? '|' : '<',
                  type.kind, type.bytes, fmt::join(shape, ", "), shape.size() == 1 ? "," : "");
  const size_t used = kMagic.size() + 4 + dictionary.size() + 1;
  dictionary.append((kHeaderAlignment - used % kHeaderAlignment) % kHeaderAlignment, ' ').push_back('\n');
  const std::string version_and_length = {1, 0, static_cast<char>(dictionary.size()),
                                          static_cast<char>(dictionary.size() >> 8)};
  return std::string(kMagic) + version_and_length + dictionary;
}

}  // namespace aftermath::cli
