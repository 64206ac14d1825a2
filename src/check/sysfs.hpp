// What the kernel says about RDMA hardware, whether or not libibverbs can use it.
#pragma once

#include <string>
#include <vector>

namespace verbsmith::check {

struct KernelDevice {
  std::string name;
  std::string node;  ///< Such as "uverbs0"; empty if the kernel offers programs none.
};

/// A PCI card of a kind that does RDMA.
struct Card {
  std::string address;
  std::string module;  ///< Gives it an RDMA device; empty if unknown.
  bool certain;        ///< Of some families, only some models do RDMA.
};

/// Both are sorted.
std::vector<KernelDevice> kernel_devices();
std::vector<Card> cards();

bool has_rdma_core();
bool has_verbs_module();
bool has_cm_module();

}  // namespace verbsmith::check
