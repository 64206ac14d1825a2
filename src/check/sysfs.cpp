#include "check/sysfs.hpp"

#include <algorithm>
#include <filesystem>
#include <fstream>
#include <optional>

#include "support/environment.hpp"

namespace verbsmith::check {
namespace {

namespace fs = std::filesystem;

struct Family {
  std::string_view driver;  ///< of the PCI function
  std::string_view module;
  bool certain;
};

constexpr Family families[] = {{"mlx5_core", "mlx5_ib", true}, {"mlx4_core", "mlx4_ib", true},
                               {"ice", "irdma", false},        {"bnxt_en", "bnxt_re", false},
                               {"qede", "qedr", false},        {"cxgb4", "iw_cxgb4", false}};

/// SYSFS_PATH moves sysfs for libibverbs too.
fs::path sysfs(std::string_view path) { return fs::path(support::setting("SYSFS_PATH", "/sys")) / path; }

bool is_there(const fs::path& path) {
  std::error_code ignored;
  return fs::exists(path, ignored);
}

std::vector<fs::path> entries(const fs::path& folder) {
  std::error_code ignored;
  std::vector<fs::path> found(fs::directory_iterator(folder, ignored), {});
  std::sort(found.begin(), found.end());
  return found;
}

std::string first_word(const fs::path& file) {
  std::string word;
  std::ifstream(file) >> word;
  return word;
}

std::optional<Card> as_card(const fs::path& function) {
  const std::string address = function.filename();
  std::error_code ignored;
  const std::string driver = fs::read_symlink(function / "driver", ignored).filename();
  for (const Family& family : families) {
    if (driver == family.driver) return Card{address, std::string(family.module), family.certain};
  }
  // Another driver, such as vfio-pci, has it on purpose.
  if (!driver.empty()) return std::nullopt;

  const std::string vendor = first_word(function / "vendor");
  const std::string kind = first_word(function / "class");
  const bool is_mellanox_nic = vendor == "0x15b3" && kind.starts_with("0x02");
  const bool is_efa = vendor == "0x1d0f" && first_word(function / "device").starts_with("0xefa");
  const bool is_infiniband = kind.starts_with("0x0207") || kind.starts_with("0x0c06");
  if (is_mellanox_nic) return Card{address, "mlx5_ib", true};
  if (is_efa) return Card{address, "efa", true};
  if (is_infiniband) return Card{address, "", true};
  return std::nullopt;
}

}  // namespace

std::vector<KernelDevice> kernel_devices() {
  const std::vector<fs::path> nodes = entries(sysfs("class/infiniband_verbs"));
  std::vector<KernelDevice> found;
  for (const fs::path& folder : entries(sysfs("class/infiniband"))) {
    KernelDevice& device = found.emplace_back(KernelDevice{.name = folder.filename()});
    for (const fs::path& node : nodes) {
      if (first_word(node / "ibdev") == device.name) device.node = node.filename();
    }
  }
  return found;
}

std::vector<Card> cards() {
  std::vector<Card> found;
  for (const fs::path& function : entries(sysfs("bus/pci/devices"))) {
    if (auto card = as_card(function)) found.push_back(*std::move(card));
  }
  return found;
}

bool has_rdma_core() { return is_there(sysfs("class/infiniband")); }

bool has_verbs_module() { return is_there(sysfs("class/infiniband_verbs")); }

bool has_cm_module() { return is_there(sysfs("class/misc/rdma_cm")); }

}  // namespace verbsmith::check
