#pragma once

#include <string>

namespace aftermath::bench {

// The floor under any sidecar: runs `detect` whenever a word of the file changes, spinning in between, until its parent
// ends. aftermath_bench/frame/second_process.py makes the file and is the caller.
[[noreturn]] void SpinAsSecondProcess(const std::string& mailbox_path);

}  // namespace aftermath::bench
