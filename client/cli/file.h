// Whole files in and out. Messages leave it to the caller to name the file.
#pragma once

#include <cstddef>
#include <cstdio>
#include <initializer_list>
#include <memory>
#include <span>
#include <string>

namespace aftermath::cli {

using File = std::unique_ptr<FILE, int (*)(FILE*)>;

File OpenFile(const std::string& path, const char* mode);

// Fills as much of `into` as the file has left.
size_t ReadSome(FILE* file, std::span<std::byte> into);

std::string ReadFile(const std::string& path);
void WriteFile(const std::string& path, std::initializer_list<std::span<const std::byte>> parts);

}  // namespace aftermath::cli
