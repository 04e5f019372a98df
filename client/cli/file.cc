#include "client/cli/file.h"

#include <array>

#include "client/cli/failure.h"

namespace aftermath::cli {

File OpenFile(const std::string& path, const char* mode) {
  File file(std::fopen(path.c_str(), mode), std::fclose);
  if (!file) FailWithErrno();
  return file;
}

size_t ReadSome(FILE* file, std::span<std::byte> into) {
  const size_t read = std::fread(into.data(), 1, into.size(), file);
  if (std::ferror(file) != 0) FailWithErrno();
  return read;
}

std::string ReadFile(const std::string& path) {
  const File file = OpenFile(path, "rb");
  std::string contents;
  std::array<char, 1 << 16> block{};
  while (const size_t read = ReadSome(file.get(), std::as_writable_bytes(std::span(block)))) {
    contents.append(block.data(), read);
  }
  return contents;
}

void WriteFile(const std::string& path, std::initializer_list<std::span<const std::byte>> parts) {
  File file = OpenFile(path, "wb");
  for (const auto part : parts) {
    if (!part.empty() && std::fwrite(part.data(), part.size(), 1, file.get()) != 1) FailWithErrno();
  }
  if (std::fclose(file.release()) != 0) FailWithErrno();
}

}  // namespace aftermath::cli
