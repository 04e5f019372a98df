// Whole files in and out. Messages leave it to the caller to name the file.
#pragma once

#include <cstddef>
#include <cstdio>
#include <functional>
#include <initializer_list>
#include <memory>
#include <span>
#include <string>

namespace aftermath::cli {

using File = std::unique_ptr<FILE, int (*)(FILE*)>;

File OpenFile(const std::string& path, const char* mode);
// Throws if what was written could not be stored.
void CloseFile(File file);

// Fills as much of `into` as the file has left.
size_t ReadSome(FILE* file, std::span<std::byte> into);

std::string ReadFile(const std::string& path);

// Has `write` fill a draft beside `path`, which takes its place only once it is complete. So a failure leaves an older
// file as it was. A pipe or a device is written directly.
void ReplaceFile(const std::string& path, const std::function<void(const std::string& draft)>& write);
// By ReplaceFile.
void WriteFile(const std::string& path, std::initializer_list<std::span<const std::byte>> parts);

}  // namespace aftermath::cli
