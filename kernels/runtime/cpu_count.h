#pragma once

#include <filesystem>

namespace aftermath {

// The CPUs in this process's affinity mask, or fewer if the quota of the control group at `cgroup` says so.
int UsableCpus(const std::filesystem::path& cgroup = "/sys/fs/cgroup");

}  // namespace aftermath
